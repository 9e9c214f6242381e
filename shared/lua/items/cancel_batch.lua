-- Tell an unfinished batch to stop, which its next step does.
local batch, time = unpack(ARGV)

if is_listed(batch) and redis.call('ZSCORE', BATCHES, batch) then
  write_even_if_full()
  redis.call('HSETNX', ITEM .. batch, 'cancelling_at', time)
end
