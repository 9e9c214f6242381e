-- Admit a job. Returns {'ok'}, or why not and after how many milliseconds to try again.
local id, envelope, model, tenant, pod, weight, wants, leaves = unpack(ARGV, 1, 8)
local token_cost_ms = tonumber(ARGV[12])
-- With no pod the job runs in the background: its log is kept for `keep_ms`, and it waits for `patience_ms` at most.
local keep_ms, patience_ms = tonumber(ARGV[13]), tonumber(ARGV[14])
local has_pictures = ARGV[15]

local verdict = admit(model, tenant, {unpack(ARGV, 9, 12)}, true)
if verdict[1] ~= 'ok' then return verdict end

add_job(id, envelope, model, tenant, weight, wants, leaves, has_pictures)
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
return verdict
