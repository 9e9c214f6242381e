-- Returns the record of the named key with this tenant or, if that is empty, with this digest. Or nil.
local tenant = ARGV[1] ~= '' and ARGV[1] or redis.call('HGET', KEY_DIGESTS, ARGV[2])

return tenant and redis.call('HGET', NAMED_KEYS, tenant)
