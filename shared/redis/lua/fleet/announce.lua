-- Keep a pod alive, if one is given, and the models that follow known, though they may have no worker.
local pod = ARGV[1]

write_even_if_full()
if pod ~= '' then
  redis.call('SET', POD .. pod, '', 'PX', POD_TTL_MS)
  redis.call('SET', POD_GRACE .. pod, '', 'PX', POD_GRACE_MS)
end
for i = 2, #ARGV do
  keep_model_known(ARGV[i], POD_TTL_MS)
  -- With no pod, the caller is a worker that is loading. It may be the one with the largest context, restarting.
  local context = pod == '' and promised_context(ARGV[i]) or 0
  if context > 0 then add_expiring(CONTEXTS .. ARGV[i], now + CONTEXT_TTL_MS, context, CONTEXT_TTL_MS) end
end
redis.call('ZREMRANGEBYSCORE', MODELS, '-inf', whole(now))
