-- Return a job that this worker cannot finish to the queue, with what it has learned about the job.
local id, token, needs, prefers, decliner = unpack(ARGV)

write_even_if_full()
if not holds(id, token) then return end
local job = read_job(id)
redis.call('HSET', STATE .. id, 'needs', whole(math.max(job.needs, needs)), 'prefers', whole(math.max(job.prefers, prefers)))
if decliner ~= '' then redis.call('HSET', STATE .. id, 'declined', job.declined .. ' ' .. decliner .. ' ') end
refund_try(id)
put_in_queue(id)
