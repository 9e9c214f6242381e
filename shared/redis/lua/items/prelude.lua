-- Files and batches are items, named tenant:id. An item is one hash, so it can only go as a whole:
--   version, record       what its tenant sees, until `kept_until`. One with no record is still being written
--   chunks, 0, 1, ...     how many pieces of content it has, and each of them
--   holders, held_until   how many batches still read it, which keeps it past `kept_until`
--   token, cancelling_at  of a batch: who may take its next step, and when it was told to stop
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
end

local function drop_item(item)
  local tenant, id = split_name(item)
  if bytes_of(item) > 0 then count_bytes(item, -bytes_of(item)) end
  redis.call('HDEL', ITEM_BYTES, item)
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
  for _, key in ipairs({ITEM_ENDS, ITEM_BYTES, ITEMS .. split_name(item)}) do keep_at_least(key, time) end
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
  redis.call('HSET', ITEM .. batch, 'record', record, 'token', '')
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

