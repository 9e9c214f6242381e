-- Which worker can finish which job. A job's state says what workers have learned about it:
--   needs      the context that it must have
--   prefers    the context that it should have, if a worker has that much
--   variant    once part of its answer is logged: the weights, template and family that wrote it
--   declined   the ids of workers that could not replay its log

-- Returns nil for a job that is gone.
local function read_job(id)
  local model, tenant, since, weight, wants, leaves, needs, prefers, variant, declined, pictures = unpack(redis.call(
    'HMGET', STATE .. id,
    'model', 'tenant', 'since', 'weight', 'wants', 'leaves', 'needs', 'prefers', 'variant', 'declined', 'pictures'
  ))
  if not tenant then return nil end
  return {
    id = id, queue = model, tenant = tenant, since = tonumber(since), weight = tonumber(weight),
    wants = wants, leaves = leaves, has_pictures = pictures == '1',
    needs = tonumber(needs) or 0, prefers = tonumber(prefers) or 0, variant = variant, declined = declined or '',
  }
end

-- The most that a job can ask of these workers: the context that is promised, and the largest that is at hand.
local function ceilings_of(model, workers, own_context)
  local at_hand = own_context
  for _, worker in pairs(workers) do at_hand = math.max(at_hand, worker.context) end
  return {model = model, promised = math.max(promised_context(model), at_hand), at_hand = at_hand}
end

local function can_finish(worker, job, ceilings)
  -- If no worker of a model says that it sees, any may take a job with pictures, and refuses it.
  if job.has_pictures and not worker.sees and promises_sight(ceilings.model) then return false end
  if string.find(job.declined, ' ' .. worker.id .. ' ', 1, true) then return false end
  if job.variant then return worker.variant == job.variant and worker.context >= job.needs end
  return worker.context >= math.min(job.needs, ceilings.promised)
    and worker.context >= math.min(job.prefers, ceilings.at_hand)
end

-- Returns one of the workers that can finish a job and has so many slots free, or nil.
local function find_taker(workers, job, ceilings, free_slots)
  for _, worker in pairs(workers) do
    if math.max(worker.slots - worker.busy, 0) >= free_slots and can_finish(worker, job, ceilings) then
      return worker
    end
  end
end

-- Whether an expired lease or pod registration means that its holder is dead. The worker's word is not enough:
-- its call may have waited in the socket of a frozen Redis. Then its own registration has run out as well.
local function may_trust_clock(worker, worker_does)
  return worker_does and redis.call('EXISTS', WORKER .. worker) == 1
    and (tonumber(redis.call('HGET', WORKER .. worker, 'distrusts_until')) or 0) <= now
end

-- A background job and a line of a batch name no pod, and so are never orphans.
local function is_orphan(id)
  local pod = redis.call('HGET', STATE .. id, 'pod')
  if not pod or redis.call('EXISTS', POD .. pod) == 1 then return false end
  -- A pod that is starved of CPU is late, but still subscribed. So is one on a lost machine, hence the limit.
  if redis.call('EXISTS', POD_GRACE .. pod) == 0 or redis.call('PUBLISH', PRESENCE .. pod, '') == 0 then return true end
  redis.call('SET', POD .. pod, '', 'PX', POD_TTL_MS)
  return false
end

local function refund_try(id)
  if redis.call('EXISTS', TRIES .. id) == 1 then redis.call('DECR', TRIES .. id) end
end
