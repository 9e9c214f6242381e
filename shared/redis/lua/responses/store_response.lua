-- Keep a response. The tenant's oldest ones go if it then holds more than its quota.
local tenant, id, version, response, input = unpack(ARGV, 1, 5)
local ttl_ms, quota_bytes = tonumber(ARGV[6]), tonumber(ARGV[7])
local index, sizes, key = STORED .. tenant, STORED_BYTES .. tenant, RESPONSE .. tenant .. ':' .. id

-- What Redis itself spends on a hash, its expiry and its two index entries, roughly.
local OVERHEAD_BYTES = 512
-- Bounds the time of one call. Each call drops more than it adds, so the index cannot grow.
local MAX_EXPIRED = 100

write_even_if_full()
if redis.call('EXISTS', key) == 1 then return end
for _, expired in ipairs(redis.call('ZRANGEBYSCORE', index, '-inf', whole(now), 'LIMIT', 0, MAX_EXPIRED)) do
  drop_response(tenant, expired)
end

local size = #response + #input + OVERHEAD_BYTES
while (tonumber(redis.call('HGET', sizes, 'total')) or 0) + size > quota_bytes do
  local oldest = redis.call('ZRANGE', index, 0, 0)[1]
  if not oldest then break end
  drop_response(tenant, oldest)
end

redis.call('HSET', key, 'version', version, 'response', response, 'input', input)
redis.call('PEXPIRE', key, whole(ttl_ms))
redis.call('ZADD', index, whole(now + ttl_ms), id)
redis.call('HSET', sizes, id, size)
redis.call('HINCRBY', sizes, 'total', size)
local longest_ms = whole(math.max(ttl_ms, redis.call('PTTL', index)))
redis.call('PEXPIRE', index, longest_ms)
redis.call('PEXPIRE', sizes, longest_ms)
