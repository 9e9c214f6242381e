-- Lease waiting jobs to a worker while it has room, and then lines of batches for the slots that are left.
-- Returns whether it passed over a job that it may get a moment later, then {id, quarantined, priority, slots, log length} for each.
local model, worker, token = ARGV[1], ARGV[2], ARGV[3]
local slots, busy, bulk = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local slotless, trusts_clock = tonumber(ARGV[7]), ARGV[8] == '1'

local LOOK_AHEAD = 16
-- How long a job is left for a better worker: one that has it cached, or one with less to do.
local CACHE_PATIENCE_MS, LOAD_PATIENCE_MS = 250, 25
local QUARANTINE_TRIES = 2

local peers = peers_of(model, worker)

local function suits_a_peer(wants, age_ms, is_less_loaded)
  local holder = wants ~= '' and redis.call('GET', AFFINITY .. wants)
  if holder == worker then return false end
  local peer = holder and peers[holder]
  if peer and peer.busy < peer.slots then return age_ms < CACHE_PATIENCE_MS end
  return is_less_loaded and age_ms < LOAD_PATIENCE_MS
end

local claimed, passed_over = {}, 0

-- A job that takes no slot is claimed even by a full worker, which holds at most `slots` such jobs.
local function has_room(weight, taken)
  if weight == 0 then return slotless < slots end
  return taken < slots
end

-- Returns how many slots are taken afterwards. Only jobs of this priority or a more urgent one count.
local function claim_from(queue, taken, priority)
  local least_load = 1
  for _, peer in pairs(peers) do
    least_load = math.min(least_load, (peer.busy + priority * peer.bulk) / peer.slots)
  end
  for _, id in ipairs(redis.call('ZRANGE', QUEUE .. queue, 0, slots + LOOK_AHEAD)) do
    if taken >= slots and priority > 0 then break end
    local tenant, since, weight, wants, leaves =
      unpack(redis.call('HMGET', STATE .. id, 'tenant', 'since', 'weight', 'wants', 'leaves'))
    if not tenant or (trusts_clock and is_orphan(id)) then
      redis.call('ZREM', QUEUE .. queue, id)
      forget_job(id)
      passed_over = 1
    else
      local is_quarantined = (tonumber(redis.call('GET', TRIES .. id)) or 0) >= QUARANTINE_TRIES
      weight = is_quarantined and slots or math.min(tonumber(weight), slots)
      if not has_room(weight, taken) then
        -- It stays in the queue.
      elseif suits_a_peer(wants, now - tonumber(since), least_load < taken / slots) then
        passed_over = 1
      else
        redis.call('HSET', STATE .. id, 'lease', token, 'holder', worker .. ' ' .. token)
        take_from_queue(id, queue, tenant)
        add_expiring(RUNNING .. queue, now + LEASE_MS, id, JOB_TTL_MS)
        if leaves ~= '' then redis.call('SET', AFFINITY .. leaves, worker, 'PX', AFFINITY_TTL_MS) end
        taken = taken + weight
        if weight == 0 then slotless = slotless + 1 end
        if is_quarantined then slotless = slots end
        table.insert(claimed, {id, is_quarantined and 1 or 0, priority, weight, redis.call('XLEN', LOG .. id)})
      end
    end
  end
  return taken
end

busy = claim_from(model, busy, 0)
bulk = claim_from(model .. BULK, busy + bulk, 1) - busy

if redis.call('EXISTS', WORKER .. worker) == 1 then
  redis.call('HSET', WORKER .. worker, 'busy', busy, 'bulk', bulk)
end
return {passed_over, claimed}
