-- A batch's last step: let go of its input, and list what it has written, given as (draft, file, record) each.
-- Returns 1, or nil if the step is no longer the caller's.
local batch, token, version, record, queue, ttl_ms, input, file_ttl_ms = unpack(ARGV, 1, 8)

if not may_step(batch, token) then return false end
write_even_if_full()

for _, id in ipairs(redis.call('HKEYS', LINES .. batch)) do forget_line(batch, id, queue) end
if number_in(input, 'holders') > 0 then
  redis.call('HINCRBY', ITEM .. input, 'holders', -1)
  keep_item(input, number_in(input, 'kept_until'))
end

for i = 9, #ARGV, 3 do
  local draft, file, file_record = unpack(ARGV, i, i + 2)
  if redis.call('EXISTS', ITEM .. draft) == 1 then
    redis.call('RENAME', ITEM .. draft, ITEM .. file)
    count_bytes(file, bytes_of(draft))
    drop_item(draft)
    list_item(file, version, file_record, now + file_ttl_ms)
  end
end

count_bytes(batch, 0 - number_in(batch, 'reserved'))
rewrite_record(batch, record)
redis.call('ZREM', BATCHES, batch)
keep_item(batch, now + ttl_ms)
return 1
