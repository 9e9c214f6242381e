-- All that one step changes in a batch, at once or not at all: this is what puts each line into its files just once.
-- The arguments after the first five are changes, each a word and its values.
local batch, token, record, queue, has_more = unpack(ARGV, 1, 5)

-- While nothing happens the pauses grow, so that many waiting batches cost little.
local SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS, GROWTH = 50, 10000, 1.25

write_even_if_full()
if not may_step(batch, token) then
  -- Its pod was only slow. It has not died, so the step that was taken from it is no lost one.
  if number_in(batch, 'lost_steps') > 0 then redis.call('HINCRBY', ITEM .. batch, 'lost_steps', -1) end
  return
end
local tenant, kept_until = split_name(batch), number_in(batch, 'kept_until')

local i = 6
while i <= #ARGV do
  if ARGV[i] == 'settle' then
    forget_line(batch, ARGV[i + 1], queue)
    i = i + 2
  elseif ARGV[i] == 'spend' then
    count_usage(tenant, tonumber(ARGV[i + 1]), tonumber(ARGV[i + 2]))
    i = i + 3
  elseif ARGV[i] == 'reserve' then
    redis.call('HSET', ITEM .. batch, 'reserved', ARGV[i + 1])
    count_bytes(batch, ARGV[i + 1])
    i = i + 2
  elseif ARGV[i] == 'write' then
    local draft, chunk = unpack(ARGV, i + 1, i + 2)
    add_chunk(draft, chunk)
    keep_item(draft, kept_until)
    i = i + 3
  else -- 'submit'
    local id, line, envelope, weight, has_pictures = unpack(ARGV, i + 1, i + 5)
    redis.call('HSET', LINES .. batch, id, line)
    add_job(id, envelope, queue, tenant, weight, '', '', has_pictures)
    i = i + 6
  end
end

keep_at_least(LINES .. batch, kept_until)
rewrite_record(batch, record)

local pause_ms = SHORTEST_PAUSE_MS
if has_more == '1' or number_in(batch, 'cancelling_at') > 0 then
  pause_ms = 0
elseif #ARGV == 5 then
  pause_ms = math.min(math.max(number_in(batch, 'pause') * GROWTH, pause_ms), LONGEST_PAUSE_MS)
end
redis.call('HSET', ITEM .. batch, 'pause', whole(pause_ms))
step_at(batch, now + pause_ms)
