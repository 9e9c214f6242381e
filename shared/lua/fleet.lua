-- Returns {name, created, context, waiting, running, workers} for each known model.
local models = {}
for _, model in ipairs(redis.call('ZRANGEBYSCORE', MODELS, whole(now), '+inf')) do
  local workers = {}
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', WORKERS .. model, whole(now), '+inf')) do
    local slots, busy, open, stats = unpack(redis.call('HMGET', WORKER .. id, 'slots', 'busy', 'open', 'stats'))
    if slots then table.insert(workers, {id, slots, busy, open, stats}) end
  end
  local created, context = unpack(redis.call('HMGET', MODEL .. model, 'created', 'context'))
  table.insert(models, {
    model, created or 0, context or 0,
    redis.call('ZCARD', QUEUE .. model), redis.call('ZCARD', RUNNING .. model), workers,
  })
end
return models
