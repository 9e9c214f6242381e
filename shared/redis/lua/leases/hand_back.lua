-- Return a claimed job to its old place in the queue, with the count of tries that it had before.
local id, token, was_started = ARGV[1], ARGV[2], ARGV[3] == '1'

write_even_if_full()
local was_holder = holds(id, token)
-- A worker that was presumed dead and still calls had only lost its connection, which is not the job's fault.
if was_holder or redis.call('HDEL', STATE .. id, 'presumed:' .. token) == 1 then
  if was_started then refund_try(id) end
  if was_holder then put_in_queue(id) end
elseif redis.call('EXISTS', STATE .. id) == 0 then
  -- arq counts a try without asking whether the job was cancelled a moment before.
  redis.call('DEL', TRIES .. id)
end
