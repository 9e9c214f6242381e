-- Returns {record, {requests, prompt tokens, completion tokens, last used}} for each named key.
local rows = {}
for _, tenant in ipairs(redis.call('HKEYS', NAMED_KEYS)) do
  local usage = redis.call('HMGET', USAGE .. tenant, 'requests', 'prompt', 'answer', 'used_at')
  table.insert(rows, {redis.call('HGET', NAMED_KEYS, tenant), usage})
end
return rows
