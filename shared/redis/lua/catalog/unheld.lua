-- Returns the ids of a model's jobs that no worker holds, up to a number for each place where they can be.
local model, most, ids = ARGV[1], tonumber(ARGV[2]), {}
for _, queue in ipairs({model, model .. BULK}) do
  for key, latest in pairs({[QUEUE .. queue] = '+inf', [RUNNING .. queue] = whole(now)}) do
    for _, id in ipairs(redis.call('ZRANGEBYSCORE', key, '-inf', latest, 'LIMIT', 0, most)) do
      if redis.call('EXISTS', STATE .. id) == 1 then table.insert(ids, id) else redis.call('ZREM', key, id) end
    end
  end
end
return ids
