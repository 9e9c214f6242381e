-- Register a worker, renew its leases, given as (job id, token) each, and requeue the jobs of dead workers.
-- Returns 1 or 0 for each lease: kept or lost.
local model, worker, digest, variant, context, slots, busy, bulk, open, stats, kind = unpack(ARGV, 1, 11)
local trusts_clock = may_trust_clock(worker, ARGV[12] == '1')
local has_missed_an_outage = ARGV[12] == '1' and redis.call('EXISTS', WORKER .. worker) == 0

-- A worker of the first release writes its own context as the model's, and would undo what is written here.
local function publish_context()
  local is_contested = false
  add_expiring(CONTEXTS .. model, now + CONTEXT_TTL_MS, context, CONTEXT_TTL_MS)
  for _, peer in pairs(peers_of(model, worker)) do
    if not peer.variant then
      is_contested = true
      add_expiring(CONTEXTS .. model, now + CONTEXT_TTL_MS, peer.context, CONTEXT_TTL_MS)
    end
  end
  redis.call('ZREMRANGEBYSCORE', CONTEXTS .. model, '-inf', whole(now))
  if not is_contested then redis.call('HSET', MODEL .. model, 'context', promised_context(model)) end
end

write_even_if_full()
-- A worker that is leaving must not bring back a model that its library has withdrawn.
if open == '1' or redis.call('EXISTS', MODEL .. model) == 0 then keep_model_known(model, MODEL_TTL_MS) end
publish_context()
redis.call('HSET', MODEL .. model, 'embeds', kind == 'chat' and 0 or 1, 'reranks', kind == 'rerank' and 1 or 0)
redis.call('HSET', WORKER .. worker, 'digest', digest, 'variant', variant, 'context', context, 'slots', slots,
  'busy', busy, 'bulk', bulk, 'open', open, 'stats', stats, 'sees', ARGV[13])
-- A worker of the first release has no such channel, and writes no `present_at`.
local is_present = redis.call('PUBLISH', PRESENCE .. worker, '') > 0
redis.call('HSET', WORKER .. worker, 'present_at', is_present and whole(now) or '')
if has_missed_an_outage then redis.call('HSET', WORKER .. worker, 'distrusts_until', whole(now + DISTRUST_MS)) end
redis.call('PEXPIRE', WORKER .. worker, LEASE_MS)
add_expiring(WORKERS .. model, now + LEASE_MS, worker, LEASE_MS)
redis.call('ZREMRANGEBYSCORE', WORKERS .. model, '-inf', whole(now))

local kept = {}
for i = 14, #ARGV, 2 do
  local id = ARGV[i]
  if trusts_clock and is_orphan(id) then
    forget_job(id)
    redis.call('DEL', LOG .. id)
  end
  local is_kept = holds(id, ARGV[i + 1])
  if is_kept then add_expiring(RUNNING .. redis.call('HGET', STATE .. id, 'model'), now + LEASE_MS, id, JOB_TTL_MS) end
  table.insert(kept, is_kept and 1 or 0)
end

-- A killed process closes its sockets, so Redis knows at once that its subscription is gone. With its heartbeat
-- overdue as well, its leases end early. The fencing token makes that safe even if it is alive after all.
local function has_vanished(peer)
  local present_at = tonumber(redis.call('HGET', WORKER .. peer, 'present_at'))
  return present_at and now - present_at > OVERDUE_MS and redis.call('PUBLISH', PRESENCE .. peer, '') == 0
end

if trusts_clock then
  -- A registration ends one lease after its last heartbeat, so its score tells who is overdue.
  for _, peer in ipairs(redis.call('ZRANGEBYSCORE', WORKERS .. model, '-inf', whole(now + LEASE_MS - OVERDUE_MS))) do
    if has_vanished(peer) then remove_worker(model, peer) end
  end
  for _, running in ipairs({RUNNING .. model, RUNNING .. model .. BULK}) do
    for _, id in ipairs(redis.call('ZRANGEBYSCORE', running, '-inf', whole(now))) do
      redis.call('ZREM', running, id)
      if redis.call('EXISTS', STATE .. id) == 1 then put_in_queue(id) end
    end
  end
end
return kept
