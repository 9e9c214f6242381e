-- Revoke a named key. Returns 1 if there was one.
local tenant = ARGV[1]

-- A key that is added under the same name within this time counts on from the old one's usage.
local USAGE_TTL_S = 30 * 86400

write_even_if_full()
for _, digest in ipairs(redis.call('HKEYS', KEY_DIGESTS)) do
  if redis.call('HGET', KEY_DIGESTS, digest) == tenant then redis.call('HDEL', KEY_DIGESTS, digest) end
end
redis.call('EXPIRE', USAGE .. tenant, USAGE_TTL_S)
return redis.call('HDEL', NAMED_KEYS, tenant)
