return redis.call('HMGET', key_of(ARGV[2]), 'version', 'data', 'width', 'height')
