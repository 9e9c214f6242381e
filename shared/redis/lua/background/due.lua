-- Returns {id, tenant, model} for background jobs that have waited too long, and {id, tenant, ''} for ended ones.
local members = redis.call('ZRANGEBYSCORE', DETACHED, '-inf', whole(now), 'LIMIT', 0, ARGV[1])
if #members > 0 then write_even_if_full() end

local due = {}
for _, member in ipairs(members) do
  local id, tenant = string.match(member, '^([^:]*):(.*)$')
  local model, queued, patience_ms = unpack(redis.call('HMGET', STATE .. id, 'model', 'queued', 'patience'))
  local deadline = 0
  if model then
    deadline = tonumber(redis.call('ZSCORE', RUNNING .. model, id) or queued) + tonumber(patience_ms)
  end
  if deadline <= now then
    table.insert(due, {id, tenant, model or ''})
    deadline = now + LEASE_MS
  end
  look_again(id, tenant, deadline)
end
return due
