-- Returns {name, created, context, embeds, reranks, waiting, running, bulk waiting, bulk running, workers, loadable,
-- sees} for each known model.
local function is_loadable(model)
  for _, offer in ipairs(offers_of(model)) do
    if offer.is_live and offer.can_load then return true end
  end
  return false
end

local models = {}
for _, model in ipairs(redis.call('ZRANGEBYSCORE', MODELS, whole(now), '+inf')) do
  local workers = {}
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', WORKERS .. model, whole(now), '+inf')) do
    local slots, busy, bulk, open, stats =
      unpack(redis.call('HMGET', WORKER .. id, 'slots', 'busy', 'bulk', 'open', 'stats'))
    if slots then
      table.insert(workers, {id, slots, math.min(tonumber(busy) + (tonumber(bulk) or 0), tonumber(slots)), open, stats})
    end
  end
  local created, context, embeds, reranks =
    unpack(redis.call('HMGET', MODEL .. model, 'created', 'context', 'embeds', 'reranks'))
  table.insert(models, {
    model, created or 0, math.max(tonumber(context) or 0, promised_context(model)), embeds or 0, reranks or 0,
    redis.call('ZCARD', QUEUE .. model), redis.call('ZCARD', RUNNING .. model),
    redis.call('ZCARD', QUEUE .. model .. BULK), redis.call('ZCARD', RUNNING .. model .. BULK),
    workers, is_loadable(model) and 1 or 0, promises_sight(model) and 1 or 0,
  })
end
return models
