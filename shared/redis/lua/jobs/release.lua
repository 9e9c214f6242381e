-- A pod is done with a job, finished or not: remove all of it, and charge its tokens to the tenant.
local id, tenant, prompt_tokens, answer_tokens = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])

write_even_if_full()
forget_job(id)
redis.call('DEL', LOG .. id)
close_meter(id, tenant, prompt_tokens + answer_tokens, 0)
count_usage(tenant, prompt_tokens, answer_tokens)
