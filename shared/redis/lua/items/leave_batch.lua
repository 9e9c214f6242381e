-- A pod that is told to stop leaves its step unfinished, which is not the batch's doing.
local batch, token = unpack(ARGV)

if may_step(batch, token) then
  write_even_if_full()
  redis.call('HSET', ITEM .. batch, 'token', '')
end
