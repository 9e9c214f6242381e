-- Remove a response, and with it whatever is left of its job.
local tenant, id = ARGV[1], ARGV[2]

write_even_if_full()
if redis.call('EXISTS', RESPONSE .. tenant .. ':' .. id) == 1 then drop_response(tenant, id) end
