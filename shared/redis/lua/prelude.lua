-- Stands before every script, after the names from keys.py and the timers from scripts.py.

-- Redis's clock is the only one, so that skew between machines cannot end a lease.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Lua would write a large number with an exponent.
local function whole(number)
  return string.format('%.0f', number)
end

-- Out of memory, Redis refuses a script only at its first write. Scripts that running answers need start
-- with this harmless one, so those answers finish, and free their memory, while new jobs are refused.
local function write_even_if_full()
  redis.call('PEXPIRE', MODELS, JOB_TTL_MS)
end

local function add_expiring(key, score, member, ttl_ms)
  redis.call('ZADD', key, whole(score), member)
  redis.call('PEXPIRE', key, ttl_ms)
end

local function holds(id, token)
  return redis.call('HGET', STATE .. id, 'lease') == token
end

local function put_in_queue(id)
  local model, tenant, turn = unpack(redis.call('HMGET', STATE .. id, 'model', 'tenant', 'turn'))
  redis.call('HDEL', STATE .. id, 'lease')
  redis.call('HSET', STATE .. id, 'queued', whole(now))
  redis.call('ZREM', RUNNING .. model, id)
  add_expiring(QUEUE .. model, tonumber(turn), id, JOB_TTL_MS)
  add_expiring(SHARE .. tenant .. ':' .. model, tonumber(turn), id, JOB_TTL_MS)
  redis.call('PUBLISH', DOORBELL .. model, '')
end

-- A job's `model` names its queue, and so ends in BULK for a line of a batch.
local function add_job(id, envelope, model, tenant, weight, wants, leaves, has_pictures)
  -- Tenants take turns: a job stands behind the head of the queue and its own tenant's jobs, not behind a flood.
  local head = tonumber(redis.call('ZRANGE', QUEUE .. model, 0, 0, 'WITHSCORES')[2]) or now
  local own_last = tonumber(redis.call('ZRANGE', SHARE .. tenant .. ':' .. model, -1, -1, 'WITHSCORES')[2]) or 0
  redis.call('SET', JOB .. id, envelope, 'PX', JOB_TTL_MS)
  redis.call('HSET', STATE .. id, 'model', model, 'tenant', tenant, 'turn', whole(math.max(head, own_last) + 1),
    'since', whole(now), 'weight', weight, 'wants', wants, 'leaves', leaves, 'pictures', has_pictures)
  redis.call('PEXPIRE', STATE .. id, JOB_TTL_MS)
  put_in_queue(id)
end

local function take_from_queue(id, model, tenant)
  redis.call('ZREM', QUEUE .. model, id)
  redis.call('ZREM', SHARE .. tenant .. ':' .. model, id)
end

-- Without its state a job has no lease, so this also stops the worker that runs it.
local function forget_job(id)
  local model, tenant = unpack(redis.call('HMGET', STATE .. id, 'model', 'tenant'))
  if model then
    take_from_queue(id, model, tenant)
    redis.call('ZREM', RUNNING .. model, id)
  end
  redis.call('DEL', JOB .. id, TRIES .. id, STATE .. id)
end

-- A background job has no pod that watches it. Whichever pod comes by at this time does.
local function look_again(id, tenant, time)
  add_expiring(DETACHED, time, id .. ':' .. tenant, JOB_TTL_MS)
end

local function drop_response(tenant, id)
  local size = tonumber(redis.call('HGET', STORED_BYTES .. tenant, id))
  if size then
    redis.call('HINCRBY', STORED_BYTES .. tenant, 'total', -size)
    redis.call('HDEL', STORED_BYTES .. tenant, id)
  end
  redis.call('ZREM', STORED .. tenant, id)
  redis.call('DEL', RESPONSE .. tenant .. ':' .. id, LOG .. id)
  forget_job(id)
end

local function keep_model_known(model, ttl_ms)
  local known_until = tonumber(redis.call('ZSCORE', MODELS, model)) or 0
  if now + ttl_ms > known_until then
    add_expiring(MODELS, now + ttl_ms, model, JOB_TTL_MS)
    redis.call('HSETNX', MODEL .. model, 'created', clock[1])
    redis.call('PEXPIRE', MODEL .. model, ttl_ms)
  end
end

-- The other workers of a model that take jobs, by id.
-- A worker of the first release names no variant, and writes its context only as the model's.
local function peers_of(model, worker)
  local peers = {}
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', WORKERS .. model, whole(now), '+inf')) do
    local slots, busy, bulk, open, variant, context, sees =
      unpack(redis.call('HMGET', WORKER .. id, 'slots', 'busy', 'bulk', 'open', 'variant', 'context', 'sees'))
    if id ~= worker and open == '1' then
      peers[id] = {
        id = id, slots = tonumber(slots), busy = tonumber(busy), bulk = tonumber(bulk) or 0, variant = variant,
        context = tonumber(context or redis.call('HGET', MODEL .. model, 'context')) or 0, sees = sees == '1',
      }
    end
  end
  return peers
end

-- For a worker that is gone: its jobs need not wait for their leases to end.
local function remove_worker(model, worker)
  for _, running in ipairs({RUNNING .. model, RUNNING .. model .. BULK}) do
    for _, id in ipairs(redis.call('ZRANGE', running, 0, -1)) do
      local token, holder = unpack(redis.call('HMGET', STATE .. id, 'lease', 'holder'))
      if token and holder == worker .. ' ' .. token then
        redis.call('HSET', STATE .. id, 'presumed:' .. token, '')
        put_in_queue(id)
      end
    end
  end
  redis.call('ZREM', WORKERS .. model, worker)
  redis.call('DEL', WORKER .. worker)
end

-- The largest context of a model's workers. That of a worker which has just left still counts, as it may restart.
local function promised_context(model)
  local largest = 0
  for _, context in ipairs(redis.call('ZRANGEBYSCORE', CONTEXTS .. model, whole(now), '+inf')) do
    largest = math.max(largest, tonumber(context))
  end
  return largest
end

-- Rate limits keep one time per tenant: when its allowance for a minute is whole again.
local function debt_ms(key)
  return math.max((tonumber(redis.call('GET', key)) or 0) - now, 0)
end

local function charge(key, cost_ms)
  local debt = debt_ms(key) + cost_ms
  redis.call('SET', key, string.format('%.3f', now + debt), 'PX', whole(debt + 1))
end

-- Charge what the job's workers have not. Those of the first release charge nothing, and its pods start no meter.
local function close_meter(id, tenant, tokens, default_token_ms)
  local token_ms, prompt, answer = unpack(redis.call('HMGET', METER .. id, 'token_ms', 'prompt', 'answer'))
  local unpaid = tokens - (tonumber(prompt) or 0) - (tonumber(answer) or 0)
  local cost_ms = unpaid * (tonumber(token_ms) or default_token_ms)
  if cost_ms > 0 then charge(RATE .. 'tokens:' .. tenant, cost_ms) end
  redis.call('DEL', METER .. id)
end

-- Only a named key has a record of its usage.
local function count_usage(tenant, prompt_tokens, answer_tokens)
  if prompt_tokens == 0 or redis.call('EXISTS', USAGE .. tenant) == 0 then return end
  redis.call('HINCRBY', USAGE .. tenant, 'requests', 1)
  redis.call('HINCRBY', USAGE .. tenant, 'prompt', prompt_tokens)
  redis.call('HINCRBY', USAGE .. tenant, 'answer', answer_tokens)
  redis.call('HSET', USAGE .. tenant, 'used_at', clock[1])
end

-- How many keys share a queue or a quota, given how many a pod has without a name.
local function count_keys(unnamed_keys)
  return math.max(unnamed_keys + redis.call('HLEN', NAMED_KEYS), 1)
end

-- A model's hash has a field for each worker that offers it: OFFER .. worker id = "deadline can_load offer".
local OFFER = 'offer:'

local function offers_of(model)
  local offers, fields = {}, redis.call('HGETALL', MODEL .. model)
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 1, #OFFER) == OFFER then
      local deadline, can_load, body = string.match(fields[i + 1], '^(%d+) (%d) (.*)$')
      table.insert(offers, {
        owner = string.sub(fields[i], #OFFER + 1), body = body,
        is_live = tonumber(deadline) > now, can_load = can_load == '1',
      })
    end
  end
  return offers
end

local function promises_sight(model)
  for _, offer in ipairs(offers_of(model)) do
    if offer.is_live and string.find(offer.body, '"sees":true', 1, true) then return true end
  end
  return false
end
