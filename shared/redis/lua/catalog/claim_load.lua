-- Take or renew the right to load a model. It is refused if a worker has loaded it since the library last looked.
local owner, model, peers_seen = ARGV[1], ARGV[2], tonumber(ARGV[3])

local holder = redis.call('GET', LOADER .. model)
if holder ~= owner and (holder or count_peers(model, '') > peers_seen) then return 0 end
write_even_if_full()
redis.call('SET', LOADER .. model, owner, 'PX', LEASE_MS)
return 1
