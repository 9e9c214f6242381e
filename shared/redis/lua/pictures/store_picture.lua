-- Keep a picture, and return its size. The least recently used go if the tenant then holds more than its quota.
local keep_ms, quota_bytes = tonumber(ARGV[2]), tonumber(ARGV[3])
local digest, version, data, width, height = unpack(ARGV, 4, 8)

-- What Redis itself spends on a hash, its expiry and its two index entries, roughly.
local OVERHEAD_BYTES = 512

local size = #data + OVERHEAD_BYTES
redis.call('HSET', key_of(digest), 'version', version, 'data', data, 'width', width, 'height', height)
local total = redis.call('HINCRBY', sizes, 'total', size - (tonumber(redis.call('HGET', sizes, digest)) or 0))
redis.call('HSET', sizes, digest, size)
redis.call('ZREM', by_use, digest)
while total > quota_bytes do
  local oldest = redis.call('ZRANGE', by_use, 0, 0)[1]
  if not oldest then break end
  total = redis.call('HINCRBY', sizes, 'total', 0 - (tonumber(redis.call('HGET', sizes, oldest)) or 0))
  redis.call('HDEL', sizes, oldest)
  redis.call('ZREM', by_use, oldest)
  redis.call('DEL', key_of(oldest))
end
renew(digest, keep_ms)
return size
