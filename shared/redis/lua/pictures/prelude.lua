-- Each script here begins with a tenant, and sees only that tenant's pictures.
local tenant = ARGV[1]
local by_use, sizes = PICTURES .. tenant, PICTURE_BYTES .. tenant

local function key_of(digest)
  return PICTURE .. tenant .. ':' .. digest
end

local function renew(digest, keep_ms)
  redis.call('ZADD', by_use, whole(now), digest)
  for _, key in ipairs({key_of(digest), by_use, sizes}) do
    redis.call('PEXPIRE', key, whole(math.max(keep_ms, redis.call('PTTL', key))))
  end
end
