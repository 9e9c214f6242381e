-- Note how many seconds a client wants an idle model to stay loaded. Below 0 is for ever.
local model, seconds = ARGV[1], ARGV[2]

if redis.call('EXISTS', MODEL .. model) == 1 then redis.call('HSET', MODEL .. model, 'keep_alive', seconds) end
