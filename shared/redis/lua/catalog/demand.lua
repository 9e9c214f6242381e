-- Returns the fields of library.py's Demand for each (model, the id of the library's own worker for it).
local owner, rows = ARGV[1], {}
for i = 2, #ARGV, 2 do
  local model, worker = ARGV[i], ARGV[i + 1]
  local head = redis.call('ZRANGE', QUEUE .. model, 0, 0)[1] or redis.call('ZRANGE', RUNNING .. model, 0, 0)[1]
  local since = head and tonumber(redis.call('HGET', STATE .. head, 'since')) or now
  local peers, free_slots = count_peers(model, worker)
  local other_offers = count_others(offers_of(model), owner, function(offer) return offer.can_load end)
  local busy, bulk, used = unpack(redis.call('HMGET', WORKER .. worker, 'busy', 'bulk', 'used'))
  table.insert(rows, {
    count_unheld(model), count_unheld(model .. BULK), now - since, peers, free_slots, other_offers,
    busy and 1 or 0, tonumber(busy) or 0, tonumber(bulk) or 0, used and now - tonumber(used) or -1,
    redis.call('HGET', MODEL .. model, 'keep_alive') or '',
  })
end
return rows
