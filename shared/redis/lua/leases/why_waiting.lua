-- Returns why a job has no worker: 'no_worker', 'unlike' if none of them can finish it, or else 'busy'.
local id, model = unpack(ARGV)

if redis.call('ZCOUNT', WORKERS .. model, whole(now), '+inf') == 0 then return 'no_worker' end
local job, workers = read_job(id), peers_of(model, '')
if job and next(workers) and not find_taker(workers, job, ceilings_of(model, workers, 0), 0) then return 'unlike' end
return 'busy'
