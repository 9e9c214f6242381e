-- Note how many seconds a client wants a loaded model to stay when idle. Below 0 is for ever.
local model, seconds = ARGV[1], ARGV[2]

if count_peers(model, '') > 0 then redis.call('HSET', MODEL .. model, 'keep_alive', seconds) end
