-- Lease the next step of the batch that has been due longest. Returns {its name, {version, record, cancelling_at},
-- lost steps}, or else in how many milliseconds to ask again.
local token, longest_wait_ms = ARGV[1], tonumber(ARGV[2])
local last_batch, last_token = ARGV[3], ARGV[4]

-- The caller is alive, so if it left its last step unfinished, that was not the batch's doing.
if may_step(last_batch, last_token) then
  write_even_if_full()
  redis.call('HSET', ITEM .. last_batch, 'token', '')
end

local batch, due = unpack(redis.call('ZRANGE', BATCHES, 0, 0, 'WITHSCORES'))
if not batch then return longest_wait_ms end
if tonumber(due) > now then return math.min(tonumber(due) - now, longest_wait_ms) end

write_even_if_full()
if not is_listed(batch) then
  redis.call('ZREM', BATCHES, batch)
  return 0
end
if (redis.call('HGET', ITEM .. batch, 'token') or '') ~= '' then redis.call('HINCRBY', ITEM .. batch, 'lost_steps', 1) end
redis.call('HSET', ITEM .. batch, 'token', token)
step_at(batch, now + LEASE_MS)
return {batch, describe_item(batch), number_in(batch, 'lost_steps')}
