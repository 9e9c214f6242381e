-- Forget the workers and models of an earlier run, and let its background jobs wait anew.
write_even_if_full()
for _, model in ipairs(redis.call('ZRANGE', MODELS, 0, -1)) do
  redis.call('DEL', MODEL .. model, WORKERS .. model, CONTEXTS .. model)
end
redis.call('DEL', MODELS)
for _, member in ipairs(redis.call('ZRANGE', DETACHED, 0, -1)) do
  local id = string.match(member, '^[^:]*')
  if redis.call('EXISTS', STATE .. id) == 1 then put_in_queue(id) end
end
