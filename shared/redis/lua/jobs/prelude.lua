-- Returns {'ok', 0}, or why a job is not admitted and after how many milliseconds to try again.
local function admit(model, tenant, limits, counts)
  local max_queue, unnamed_keys = tonumber(limits[1]), tonumber(limits[2])
  local request_cost_ms, token_cost_ms = tonumber(limits[3]), tonumber(limits[4])

  if (tonumber(redis.call('ZSCORE', MODELS, model)) or 0) < now then
    return {'unknown_model', 0}
  end

  -- A full queue still admits a tenant that has less than its share, or one flood would shut out all others.
  local share = SHARE .. tenant .. ':' .. model
  if redis.call('ZCARD', QUEUE .. model) >= max_queue and redis.call('ZCARD', share) >= max_queue / count_keys(unnamed_keys) then
    return {'queue_full', 1000}
  end

  if token_cost_ms > 0 then
    local wait_ms = debt_ms(RATE .. 'tokens:' .. tenant) - 60000
    if wait_ms > 0 then return {'tokens', wait_ms} end
  end
  if request_cost_ms > 0 then
    local wait_ms = debt_ms(RATE .. 'requests:' .. tenant) + request_cost_ms - 60000
    if wait_ms > 0 then return {'requests', wait_ms} end
    if counts then charge(RATE .. 'requests:' .. tenant, request_cost_ms) end
  end
  return {'ok', 0}
end
