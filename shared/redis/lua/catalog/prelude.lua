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
