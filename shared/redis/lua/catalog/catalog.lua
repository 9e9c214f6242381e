-- Returns {name, embeds, reranks, offers} for each known model.
-- Live offers come first, and of those the newest worker's.
local models = {}
for _, model in ipairs(redis.call('ZRANGEBYSCORE', MODELS, whole(now), '+inf')) do
  local offers, bodies = offers_of(model), {}
  table.sort(offers, function(a, b)
    if a.is_live ~= b.is_live then return a.is_live end
    return a.owner > b.owner
  end)
  for _, offer in ipairs(offers) do table.insert(bodies, offer.body) end
  local embeds, reranks = unpack(redis.call('HMGET', MODEL .. model, 'embeds', 'reranks'))
  table.insert(models, {model, embeds or '', reranks or '', bodies})
end
return models
