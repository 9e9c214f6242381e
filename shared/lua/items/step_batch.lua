-- All that one step changes in a batch, at once or not at all: this is what puts each line into its files just once.
-- The arguments after the first five are changes, each a word and its values.
local batch, token, record, queue, wait_ms = unpack(ARGV, 1, 5)

if not may_step(batch, token) then return end
write_even_if_full()
local tenant, kept_until = split_name(batch), number_in(batch, 'kept_until')

local i = 6
while i <= #ARGV do
  if ARGV[i] == 'settle' then
    forget_line(batch, ARGV[i + 1])
    i = i + 2
  elseif ARGV[i] == 'write' then
    local draft, chunk = unpack(ARGV, i + 1, i + 2)
    add_chunk(draft, chunk)
    keep_item(draft, kept_until)
    i = i + 3
  else -- 'submit'
    local id, line, envelope, weight = unpack(ARGV, i + 1, i + 4)
    redis.call('HSET', LINES .. batch, id, line)
    add_job(id, envelope, queue, tenant, weight, '', '')
    i = i + 5
  end
end

keep_at_least(LINES .. batch, kept_until)
count_bytes(batch, #record - redis.call('HSTRLEN', ITEM .. batch, 'record'))
redis.call('HSET', ITEM .. batch, 'record', record, 'token', '')
step_at(batch, now + wait_ms)
