-- Charge a background job that has ended to its tenant, once.
local id, tenant, prompt_tokens, answer_tokens = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local default_token_ms, log_bytes = tonumber(ARGV[5]), ARGV[6]

write_even_if_full()
if redis.call('ZREM', DETACHED, id .. ':' .. tenant) == 0 then return end
close_meter(id, tenant, prompt_tokens + answer_tokens, default_token_ms)
count_usage(tenant, prompt_tokens, answer_tokens)
if redis.call('HEXISTS', STORED_BYTES .. tenant, id) == 1 then
  redis.call('HINCRBY', STORED_BYTES .. tenant, id, log_bytes)
  redis.call('HINCRBY', STORED_BYTES .. tenant, 'total', log_bytes)
end
