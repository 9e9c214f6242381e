-- Returns {phase, log length} for each job id.
local answers = {}
for _, id in ipairs(ARGV) do
  local model = redis.call('HGET', STATE .. id, 'model')
  local phase = 'ended'
  if model then
    local leased_until = tonumber(redis.call('ZSCORE', RUNNING .. model, id)) or 0
    phase = leased_until > now and 'running' or 'waiting'
  end
  table.insert(answers, {phase, redis.call('XLEN', LOG .. id)})
end
return answers
