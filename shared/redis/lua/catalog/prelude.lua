local function count_others(offers, owner, counts)
  local count = 0
  for _, offer in ipairs(offers) do
    if offer.owner ~= owner and offer.is_live and counts(offer) then count = count + 1 end
  end
  return count
end

-- Returns how many other workers take a model's jobs, and how many of their slots are free.
local function count_peers(model, worker)
  local count, free_slots = 0, 0
  for _, peer in pairs(peers_of(model, worker)) do
    count, free_slots = count + 1, free_slots + math.max(peer.slots - peer.busy, 0)
  end
  return count, free_slots
end

-- The jobs that no worker holds. Only a model's own workers requeue those of a dead one, and it may have none.
local function count_unheld(queue)
  return redis.call('ZCARD', QUEUE .. queue) + redis.call('ZCOUNT', RUNNING .. queue, '-inf', whole(now))
end
