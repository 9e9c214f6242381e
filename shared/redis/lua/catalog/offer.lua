-- Make or renew a worker's offers, given as (model, can load it on demand, offer, context, embeds, reranks) each.
local owner, is_news = ARGV[1], ARGV[2] == '1'

write_even_if_full()
for i = 3, #ARGV, 6 do
  local model, can_load, body, context, embeds, reranks = unpack(ARGV, i, i + 5)
  -- A library's models stay known through its restart. A single worker's does once it has been loaded.
  keep_model_known(model, can_load == '1' and MODEL_TTL_MS or POD_TTL_MS)
  -- An offer outlasts its worker until another replaces it, so that aliases hold through a restart.
  for _, offer in ipairs(offers_of(model)) do
    if not offer.is_live then redis.call('HDEL', MODEL .. model, OFFER .. offer.owner) end
  end
  local value = whole(now + POD_TTL_MS) .. ' ' .. can_load .. ' ' .. body
  if redis.call('HSET', MODEL .. model, OFFER .. owner, value) == 1 then is_news = true end
  if context ~= '0' and redis.call('ZCOUNT', WORKERS .. model, whole(now), '+inf') == 0 then
    redis.call('HSET', MODEL .. model, 'context', context, 'embeds', embeds, 'reranks', reranks)
  end
  if redis.call('PTTL', MODEL .. model) < 0 then redis.call('PEXPIRE', MODEL .. model, POD_TTL_MS) end
end
if is_news then redis.call('PUBLISH', CATALOG, '') end
