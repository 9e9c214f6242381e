-- Lease waiting jobs to a worker while it has room.
-- Returns whether it passed over a job that it may get a moment later, then {id, alone, weight, logged} for each.
local model, worker, token = ARGV[1], ARGV[2], ARGV[3]
local slots, busy, trusts_clock = tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[6] == '1'

local LOOK_AHEAD = 16
-- How long a job is left for a better worker: one that has it cached, or one with less to do.
local CACHE_PATIENCE_MS, LOAD_PATIENCE_MS = 250, 25
local SUSPECT_TRIES = 2

local peers = peers_of(model, worker)
local least_load = 1
for _, peer in pairs(peers) do
  least_load = math.min(least_load, peer.busy / peer.slots)
end

local function suits_a_peer(wants, age_ms)
  local holder = wants ~= '' and redis.call('GET', AFFINITY .. wants)
  if holder == worker then return false end
  local peer = holder and peers[holder]
  if peer and peer.busy < peer.slots then return age_ms < CACHE_PATIENCE_MS end
  return least_load < busy / slots and age_ms < LOAD_PATIENCE_MS
end

local claimed, passed_over = {}, 0
for _, id in ipairs(redis.call('ZRANGE', QUEUE .. model, 0, slots + LOOK_AHEAD)) do
  if busy >= slots then break end
  local tenant, since, weight, wants, leaves =
    unpack(redis.call('HMGET', STATE .. id, 'tenant', 'since', 'weight', 'wants', 'leaves'))
  if not tenant or (trusts_clock and is_orphan(id)) then
    redis.call('ZREM', QUEUE .. model, id)
    forget_job(id)
    passed_over = 1
  elseif suits_a_peer(wants, now - tonumber(since)) then
    passed_over = 1
  else
    local tries = tonumber(redis.call('GET', TRIES .. id)) or 0
    -- A job that has lost two workers takes a whole one, so that its neighbours do not pay for a third.
    weight = tries >= SUSPECT_TRIES and slots or math.min(tonumber(weight), slots)
    redis.call('HSET', STATE .. id, 'lease', token)
    take_from_queue(id, model, tenant)
    add_expiring(RUNNING .. model, now + LEASE_MS, id, JOB_TTL_MS)
    if leaves ~= '' then redis.call('SET', AFFINITY .. leaves, worker, 'PX', AFFINITY_TTL_MS) end
    busy = busy + weight
    table.insert(claimed, {id, tries >= SUSPECT_TRIES and 1 or 0, weight, redis.call('XLEN', LOG .. id)})
  end
end

if redis.call('EXISTS', WORKER .. worker) == 1 then
  redis.call('HSET', WORKER .. worker, 'busy', busy)
end
return {passed_over, claimed}
