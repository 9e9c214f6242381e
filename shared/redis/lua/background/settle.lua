-- Charge a detached job that has ended to its tenant, once.
local id, tenant, token_cost_ms, log_bytes = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]

write_even_if_full()
if redis.call('ZREM', DETACHED, id .. ':' .. tenant) == 0 then return end
if token_cost_ms > 0 then charge(RATE .. 'tokens:' .. tenant, token_cost_ms) end
if redis.call('HEXISTS', STORED_BYTES .. tenant, id) == 1 then
  redis.call('HINCRBY', STORED_BYTES .. tenant, id, log_bytes)
  redis.call('HINCRBY', STORED_BYTES .. tenant, 'total', log_bytes)
end
