-- A library has seen one of its workers end. Requeue any jobs that it held, without waiting for their leases.
local model, worker = ARGV[1], ARGV[2]

write_even_if_full()
remove_worker(model, worker)
if count_peers(model, '') == 0 then redis.call('HDEL', MODEL .. model, 'keep_alive') end
