-- A pod is done with a job, finished or not: remove all of it, and charge its tokens to the tenant.
local id, tenant, token_cost_ms = ARGV[1], ARGV[2], tonumber(ARGV[3])

write_even_if_full()
forget_job(id)
redis.call('DEL', LOG .. id)
if token_cost_ms > 0 then charge(RATE .. 'tokens:' .. tenant, token_cost_ms) end
