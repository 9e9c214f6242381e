-- Tell an unfinished batch to stop, which its next step does.
local batch, time = unpack(ARGV)

if is_listed(batch) and redis.call('ZSCORE', BATCHES, batch) then
  write_even_if_full()
  redis.call('HSETNX', ITEM .. batch, 'cancelling_at', time)
  -- One that is in a step is due as soon as that ends.
  if may_step(batch, '') then step_at(batch, now) end
end
