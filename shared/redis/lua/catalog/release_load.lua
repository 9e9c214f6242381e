local owner, model = ARGV[1], ARGV[2]

if redis.call('GET', LOADER .. model) == owner then redis.call('DEL', LOADER .. model) end
