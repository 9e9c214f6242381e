-- Return a claimed job to its old place in the queue, with the count of tries that it had before.
local id, token, was_started = ARGV[1], ARGV[2], ARGV[3] == '1'

write_even_if_full()
if holds(id, token) then
  if was_started and redis.call('EXISTS', TRIES .. id) == 1 then redis.call('DECR', TRIES .. id) end
  put_in_queue(id)
elseif redis.call('EXISTS', STATE .. id) == 0 then
  -- arq counts a try without asking whether the job was cancelled a moment before.
  redis.call('DEL', TRIES .. id)
end
