-- Returns a stored response's version and one of its parts.
local tenant, id, part = unpack(ARGV)

return redis.call('HMGET', RESPONSE .. tenant .. ':' .. id, 'version', part)
