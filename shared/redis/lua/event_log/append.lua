-- Log and publish entries, given as (job id, lease token, number, is last, entry, prompt tokens, answer tokens,
-- variant, context) each. With a variant, only such a worker with that much context may go on with the job.
-- Returns for each {the length of its log afterwards or -1 if the lease is no longer the writer's, is overdrawn}.
-- An entry that is not the next one is skipped: the length tells the writer where to go on.

-- A key may spend a minute's worth at once, and its running answers get one more minute's worth to end in.
local OVERDRAFT_MS = 120000

-- Returns whether the tenant's answers are past the overdraft. Prompts do not count for that, as they are spent.
local function meter(id, prompt_tokens, answer_tokens)
  local token_ms = tonumber(redis.call('HGET', METER .. id, 'token_ms'))
  if not token_ms then return false end
  local tenant, tokens = redis.call('HGET', STATE .. id, 'tenant'), answer_tokens
  -- A worker that takes a job over reports the prompt again.
  if prompt_tokens > 0 and redis.call('HSETNX', METER .. id, 'prompt', prompt_tokens) == 1 then
    tokens = tokens + prompt_tokens
  end
  redis.call('HINCRBY', METER .. id, 'answer', answer_tokens)
  charge(RATE .. 'tokens:' .. tenant, tokens * token_ms)
  charge(RATE .. 'answers:' .. tenant, answer_tokens * token_ms)
  return debt_ms(RATE .. 'answers:' .. tenant) > OVERDRAFT_MS
end

write_even_if_full()
local receipts = {}
for i = 1, #ARGV, 9 do
  local id, token, number, is_last, entry, prompt_tokens, answer_tokens, variant, context = unpack(ARGV, i, i + 8)
  local length, is_overdrawn = -1, false
  if holds(id, token) then
    length = redis.call('XLEN', LOG .. id)
    if tonumber(number) == length + 1 then
      length = length + 1
      redis.call('XADD', LOG .. id, number .. '-0', 'entry', entry)
      redis.call('PUBLISH', EVENTS .. id, entry)
      is_overdrawn = meter(id, tonumber(prompt_tokens), tonumber(answer_tokens))
      if variant ~= '' then redis.call('HSET', STATE .. id, 'variant', variant, 'needs', context) end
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
  table.insert(receipts, {length, is_overdrawn and 1 or 0})
end
return receipts
