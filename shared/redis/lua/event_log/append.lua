-- Log and publish entries, given as (job id, lease token, number, is last, entry) each.
-- Returns for each the length of its log afterwards, or -1 if the lease is no longer the writer's.
-- An entry that is not the next one is skipped: the length tells the writer where to go on.
write_even_if_full()
local lengths = {}
for i = 1, #ARGV, 5 do
  local id, token, number, is_last, entry = unpack(ARGV, i, i + 4)
  local length = -1
  if holds(id, token) then
    length = redis.call('XLEN', LOG .. id)
    if tonumber(number) == length + 1 then
      length = length + 1
      redis.call('XADD', LOG .. id, number .. '-0', 'entry', entry)
      redis.call('PUBLISH', EVENTS .. id, entry)
      if is_last == '1' then
        local tenant, keep_until = unpack(redis.call('HMGET', STATE .. id, 'tenant', 'keep_until'))
        forget_job(id)
        redis.call('PEXPIRE', LOG .. id, whole(math.max((tonumber(keep_until) or 0) - now, FINISHED_LOG_TTL_MS)))
        if keep_until then look_again(id, tenant, now) end
      elseif length == 1 then
        redis.call('PEXPIRE', LOG .. id, JOB_TTL_MS)
      end
    end
  end
  table.insert(lengths, length)
end
return lengths
