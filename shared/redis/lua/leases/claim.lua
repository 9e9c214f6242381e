-- Lease waiting jobs to a worker while it has room, and then lines of batches for the slots that are left.
-- The arguments after the first twelve are (tenant, slots) for the interactive jobs that it holds.
-- Returns whether it passed over a job that it may get a moment later, how many queues still hold jobs, the two
-- ceilings of a job's context, and for each claim
-- {id, tenant, quarantined, priority, slots, log length, is bound to a variant}.
local model, token = ARGV[1], ARGV[3]
local me = {id = ARGV[2], variant = ARGV[4], context = tonumber(ARGV[5]), sees = ARGV[12] == '1'}
local slots, busy, bulk, slotless = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8]), tonumber(ARGV[9])
local is_draining, trusts_clock = ARGV[10] == '1', may_trust_clock(me.id, ARGV[11] == '1')

local LOOK_AHEAD = 16
-- How long a job is left for a better worker: one that has it cached, or one with less to do.
local CACHE_PATIENCE_MS, LOAD_PATIENCE_MS = 250, 25
local QUARANTINE_TRIES = 2

local peers = peers_of(model, me.id)
local ceilings = ceilings_of(model, peers, me.context)
local claimed, passed_over, runs_alone = {}, 0, false

local held = {}
for i = 13, #ARGV, 2 do held[ARGV[i]] = tonumber(ARGV[i + 1]) end

-- Whether the engine would suspend another tenant's sequence for this one's. Each claim of a full worker brings
-- its tenant nearer to slots / tenants, which bounds the extra jobs to about slots * ln(slots).
local function is_below_share(tenant)
  local tenants, in_use = held[tenant] and 0 or 1, 0
  for _, count in pairs(held) do tenants, in_use = tenants + 1, in_use + count end
  return (held[tenant] or 0) < math.floor(math.min(in_use, slots) / tenants)
end

local function has_room(job, taken, priority)
  -- A job that takes no slot is claimed even by a full worker, which holds at most `slots` such jobs.
  if job.weight == 0 then return slotless < slots end
  if taken < slots then return true end
  return priority == 0 and not job.is_quarantined and is_below_share(job.tenant)
    and not find_taker(peers, job, ceilings, 1)
end

local function suits_a_peer(job, is_less_loaded)
  local age_ms = now - job.since
  local holder = job.wants ~= '' and redis.call('GET', AFFINITY .. job.wants)
  if holder == me.id then return false end
  local peer = holder and peers[holder]
  if peer and peer.busy < peer.slots and can_finish(peer, job, ceilings) then return age_ms < CACHE_PATIENCE_MS end
  return is_less_loaded and age_ms < LOAD_PATIENCE_MS
end

-- Nobody has read any of a batch's line yet. So if no worker can go on with it, it begins again.
local function start_over_if_stranded(job)
  local has_begun = job.variant or job.declined ~= ''
  if not has_begun or can_finish(me, job, ceilings) or find_taker(peers, job, ceilings, 0) then return job end
  redis.call('DEL', LOG .. job.id)
  redis.call('HDEL', STATE .. job.id, 'needs', 'prefers', 'variant', 'declined')
  return read_job(job.id)
end

local function is_for_me(job)
  if not can_finish(me, job, ceilings) then return false end
  -- A worker that is leaving takes only the begun answers that no other could finish.
  return not is_draining or (job.variant and not find_taker(peers, job, ceilings, 0))
end

local function lease(job, priority)
  redis.call('HSET', STATE .. job.id, 'lease', token, 'holder', me.id .. ' ' .. token)
  take_from_queue(job.id, job.queue, job.tenant)
  add_expiring(RUNNING .. job.queue, now + LEASE_MS, job.id, JOB_TTL_MS)
  if job.leaves ~= '' then redis.call('SET', AFFINITY .. job.leaves, me.id, 'PX', AFFINITY_TTL_MS) end
  if job.weight == 0 then slotless = slotless + 1 else held[job.tenant] = (held[job.tenant] or 0) + job.weight end
  runs_alone = job.is_quarantined
  table.insert(claimed, {
    job.id, job.tenant, job.is_quarantined and 1 or 0, priority, job.weight,
    redis.call('XLEN', LOG .. job.id), job.variant and 1 or 0,
  })
end

-- The first few jobs of a queue that are for this worker. However many wait for other workers, they hide none.
local function candidates_in(queue, priority)
  local jobs, kept, page_size = {}, 0, slots + LOOK_AHEAD
  repeat
    local page = redis.call('ZRANGE', QUEUE .. queue, kept, kept + page_size - 1)
    for _, id in ipairs(page) do
      local job = read_job(id)
      if not job or (trusts_clock and is_orphan(id)) then
        redis.call('ZREM', QUEUE .. queue, id)
        forget_job(id)
        passed_over = 1
      else
        kept = kept + 1
        if priority > 0 then job = start_over_if_stranded(job) end
        if is_for_me(job) then table.insert(jobs, job) end
      end
    end
  until #page < page_size or #jobs >= page_size or passed_over == 1
  return jobs
end

-- Returns how many slots are taken afterwards. Only jobs of this priority or a more urgent one count.
local function claim_from(queue, taken, priority)
  local least_load = 1
  for _, peer in pairs(peers) do
    least_load = math.min(least_load, (peer.busy + priority * peer.bulk) / peer.slots)
  end
  for _, job in ipairs(candidates_in(queue, priority)) do
    if runs_alone or (taken >= slots and priority > 0) then break end
    job.is_quarantined = (tonumber(redis.call('GET', TRIES .. job.id)) or 0) >= QUARANTINE_TRIES
    job.weight = job.is_quarantined and slots or math.min(job.weight, slots)
    if not has_room(job, taken, priority) then
      -- It stays in the queue.
    elseif not is_draining and suits_a_peer(job, least_load < math.min(taken / slots, 1)) then
      passed_over = 1
    else
      lease(job, priority)
      taken = taken + job.weight
    end
  end
  return taken
end

busy = claim_from(model, busy, 0)
if not is_draining and busy + bulk < slots then bulk = claim_from(model .. BULK, busy + bulk, 1) - busy end

if redis.call('EXISTS', WORKER .. me.id) == 1 then
  redis.call('HSET', WORKER .. me.id, 'busy', busy, 'bulk', bulk)
  if #claimed > 0 then redis.call('HSET', WORKER .. me.id, 'used', whole(now)) end
end
local queues_left = redis.call('EXISTS', QUEUE .. model, QUEUE .. model .. BULK)
return {passed_over, queues_left, ceilings.promised, ceilings.at_hand, claimed}
