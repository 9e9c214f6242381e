-- List a batch, and hold its input file for it. Returns 'ok', 'full' or 'lost'.
-- The last three arguments are the quota.
local batch, input, version, record, ttl_ms = unpack(ARGV)

if is_listed(batch) then return 'ok' end
if not is_listed(input) then return 'lost' end
-- No write comes before this one, so that a Redis which is out of memory refuses it.
list_item(batch, version, record, now + ttl_ms)
drop_expired_items()
if room_of(split_name(batch), unpack(ARGV, 6)) < 0 then
  drop_item(batch)
  return 'full'
end

redis.call('HINCRBY', ITEM .. input, 'holders', 1)
redis.call('HSET', ITEM .. input, 'held_until', whole(math.max(number_in(input, 'held_until'), now + ttl_ms)))
keep_item(input, number_in(input, 'kept_until'))
step_at(batch, now)
return 'ok'
