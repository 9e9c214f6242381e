-- Files and batches are items, named tenant:id. An item is one hash, so it can only go as a whole:
--   version, record       what its tenant sees, until `kept_until`. One with no record is still being written
--   chunks, 0, 1, ...     how many pieces of content it has, and each of them
--   holders, held_until   how many batches still read it, which keeps it past `kept_until`
--   token, cancelling_at  of a batch: who may take its next step, and when it was told to stop
--   lost_steps            of a batch: how many pods in a row have died in its step
--   pause, reserved       of a batch: how long it last waited for news, and the quota that is set aside for it

-- What Redis itself spends on an item with its index entries, and on a chunk, roughly.
local ITEM_OVERHEAD_BYTES, CHUNK_OVERHEAD_BYTES = 768, 64

local function split_name(item)
  return string.match(item, '^([^:]*):(.*)$')
end

local function number_in(item, field)
  return tonumber(redis.call('HGET', ITEM .. item, field)) or 0
end

local function is_listed(item)
  return redis.call('HEXISTS', ITEM .. item, 'record') == 1 and number_in(item, 'kept_until') > now
end

local function bytes_of(item)
  return tonumber(redis.call('HGET', ITEM_BYTES, item)) or 0
end

local function count_bytes(item, bytes)
  redis.call('HINCRBY', ITEM_BYTES, item, whole(bytes))
  redis.call('HINCRBY', ITEM_BYTES, 'total', whole(bytes))
  -- A tenant's own count has its own entries, as pods of the first release change items without keeping it.
  local own = OWN_BYTES .. split_name(item)
  local change = math.max(bytes, -(tonumber(redis.call('HGET', own, item)) or 0))
  if change ~= 0 then
    redis.call('HINCRBY', own, item, whole(change))
    redis.call('HINCRBY', own, 'total', whole(change))
  end
end

local function uncount_own(item)
  local own = OWN_BYTES .. split_name(item)
  local bytes = tonumber(redis.call('HGET', own, item))
  if not bytes then return end
  redis.call('HDEL', own, item)
  if redis.call('HINCRBY', own, 'total', whole(0 - bytes)) <= 0 then redis.call('HDEL', own, 'total') end
end

-- How many more bytes a tenant may store. With a quota of its own that is all that counts. Otherwise it gets
-- what is left of the shared one, or of its even share if that is more, so that no key can shut out another.
local function room_of(tenant, shared_bytes, unnamed_keys, own_bytes)
  local function room()
    local used = tonumber(redis.call('HGET', OWN_BYTES .. tenant, 'total')) or 0
    if tonumber(own_bytes) > 0 then return own_bytes - used end
    return math.max(shared_bytes - bytes_of('total'), shared_bytes / count_keys(unnamed_keys) - used)
  end
  if room() < 0 then -- Some of its items may be gone, removed by a pod of the first release.
    local fields = redis.call('HSCAN', OWN_BYTES .. tenant, 0, 'COUNT', 1000)[2]
    for i = 1, #fields, 2 do
      if redis.call('HEXISTS', ITEM_BYTES, fields[i]) == 0 then uncount_own(fields[i]) end
    end
  end
  return room()
end

local function drop_item(item)
  local tenant, id = split_name(item)
  if bytes_of(item) > 0 then count_bytes(item, -bytes_of(item)) end
  redis.call('HDEL', ITEM_BYTES, item)
  uncount_own(item)
  redis.call('ZREM', ITEM_ENDS, item)
  redis.call('ZREM', ITEMS .. tenant, id)
  redis.call('UNLINK', ITEM .. item)
end

-- Redis expires an item by itself, but not its share of the quota or its place in the index.
local function drop_expired_items()
  for _, item in ipairs(redis.call('ZRANGEBYSCORE', ITEM_ENDS, '-inf', whole(now), 'LIMIT', 0, 100)) do
    drop_item(item)
  end
end

local function keep_at_least(key, time)
  if redis.call('PTTL', key) < time - now then redis.call('PEXPIRE', key, whole(time - now)) end
end

-- Let an item go at the given time, or when the last batch that reads it has ended.
local function keep_item(item, kept_until)
  local time = math.max(kept_until, number_in(item, 'holders') > 0 and number_in(item, 'held_until') or 0)
  if time <= now then return drop_item(item) end
  redis.call('HSET', ITEM .. item, 'kept_until', whole(kept_until))
  redis.call('PEXPIRE', ITEM .. item, whole(time - now))
  redis.call('ZADD', ITEM_ENDS, whole(time), item)
  local tenant = split_name(item)
  for _, key in ipairs({ITEM_ENDS, ITEM_BYTES, OWN_BYTES .. tenant, ITEMS .. tenant}) do keep_at_least(key, time) end
end

local function add_chunk(item, chunk)
  local number = redis.call('HINCRBY', ITEM .. item, 'chunks', 1) - 1
  redis.call('HSET', ITEM .. item, whole(number), chunk)
  count_bytes(item, #chunk + CHUNK_OVERHEAD_BYTES)
end

local function list_item(item, version, record, kept_until)
  local tenant, id = split_name(item)
  redis.call('HSET', ITEM .. item, 'version', version, 'record', record)
  redis.call('ZADD', ITEMS .. tenant, 0, id)
  count_bytes(item, #record + ITEM_OVERHEAD_BYTES)
  keep_item(item, kept_until)
end

local function describe_item(item)
  return redis.call('HMGET', ITEM .. item, 'version', 'record', 'cancelling_at')
end

local function may_step(batch, token)
  return redis.call('HGET', ITEM .. batch, 'token') == token
end

local function rewrite_record(batch, record)
  count_bytes(batch, #record - redis.call('HSTRLEN', ITEM .. batch, 'record'))
  redis.call('HSET', ITEM .. batch, 'record', record, 'token', '', 'lost_steps', 0)
end

local function step_at(batch, time)
  redis.call('ZADD', BATCHES, whole(time), batch)
  keep_at_least(BATCHES, number_in(batch, 'kept_until'))
end

local function forget_line(batch, id, queue)
  redis.call('HDEL', LINES .. batch, id)
  take_from_queue(id, queue, (split_name(batch))) -- A job that has expired no longer says where it waited.
  forget_job(id)
  redis.call('UNLINK', LOG .. id)
end

