-- Store a named key, if its record is still the one that the caller has read ('' for none). Returns 1 if so.
local tenant, record, digest, old_record, old_digest = unpack(ARGV)

if (redis.call('HGET', NAMED_KEYS, tenant) or '') ~= old_record then return 0 end
write_even_if_full()
redis.call('HDEL', KEY_DIGESTS, old_digest)
redis.call('HSET', KEY_DIGESTS, digest, tenant)
redis.call('HSET', NAMED_KEYS, tenant, record)
redis.call('HSETNX', USAGE .. tenant, 'requests', 0)
redis.call('PERSIST', USAGE .. tenant)
return 1
