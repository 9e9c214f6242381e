-- Admit a job. Returns {'ok'}, or why not and after how many milliseconds to try again.
local id, envelope, model, tenant, pod, weight, wants, leaves = unpack(ARGV, 1, 8)
local max_queue, unnamed_keys = tonumber(ARGV[9]), tonumber(ARGV[10])
local request_cost_ms, token_cost_ms = tonumber(ARGV[11]), tonumber(ARGV[12])
-- With no pod the job runs in the background: its log is kept for `keep_ms`, and it waits for `patience_ms` at most.
local keep_ms, patience_ms = tonumber(ARGV[13]), tonumber(ARGV[14])

if (tonumber(redis.call('ZSCORE', MODELS, model)) or 0) < now then
  return {'unknown_model', 0}
end

-- A full queue still admits a tenant that has less than its share, or one flood would shut out all others.
local share = SHARE .. tenant .. ':' .. model
if redis.call('ZCARD', QUEUE .. model) >= max_queue and redis.call('ZCARD', share) >= max_queue / count_keys(unnamed_keys) then
  return {'queue_full', 1000}
end

if token_cost_ms > 0 then
  local wait_ms = debt_ms(RATE .. 'tokens:' .. tenant) - 60000
  if wait_ms > 0 then return {'tokens', wait_ms} end
end
if request_cost_ms > 0 then
  local wait_ms = debt_ms(RATE .. 'requests:' .. tenant) + request_cost_ms - 60000
  if wait_ms > 0 then return {'requests', wait_ms} end
  charge(RATE .. 'requests:' .. tenant, request_cost_ms)
end

add_job(id, envelope, model, tenant, weight, wants, leaves)
-- Tokenizing, which takes no slot, is not charged.
if token_cost_ms > 0 and weight ~= '0' then
  redis.call('HSET', METER .. id, 'token_ms', ARGV[12])
  redis.call('PEXPIRE', METER .. id, JOB_TTL_MS)
end
if pod == '' then
  redis.call('HSET', STATE .. id, 'keep_until', whole(now + keep_ms), 'patience', whole(patience_ms))
  look_again(id, tenant, now + patience_ms)
else
  redis.call('HSET', STATE .. id, 'pod', pod)
  redis.call('SET', POD .. pod, '', 'PX', POD_TTL_MS)
end
return {'ok', 0}
