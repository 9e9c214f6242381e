-- Take a job's lease for a pod that is about to end it. If the pod dies first, the job goes on as after a worker's death.
-- Returns the log's last entry, '' if it has none, with the log's length, or nil if the job has ended.
local id, token = ARGV[1], ARGV[2]

local model, tenant = unpack(redis.call('HMGET', STATE .. id, 'model', 'tenant'))
if not model then return false end

write_even_if_full()
redis.call('HSET', STATE .. id, 'lease', token)
take_from_queue(id, model, tenant)
add_expiring(RUNNING .. model, now + LEASE_MS, id, JOB_TTL_MS)
local last = redis.call('XREVRANGE', LOG .. id, '+', '-', 'COUNT', 1)[1]
return {last and last[2][2] or '', redis.call('XLEN', LOG .. id)}
