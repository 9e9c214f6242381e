-- Return to the queue those of a leaving worker's jobs that a peer can finish and has room for.
-- They are given as (job id, token, slots, was started) each. Returns 1 or 0 for each: it moves, or it stays.
local model, worker, context, only_asks = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4] == '1'

write_even_if_full()
local peers = peers_of(model, worker)
local ceilings = ceilings_of(model, peers, context)
local moves = {}
for i = 5, #ARGV, 4 do
  local id, token, slots, was_started = unpack(ARGV, i, i + 3)
  local taker = holds(id, token) and find_taker(peers, read_job(id), ceilings, 1)
  if taker then
    taker.busy = taker.busy + tonumber(slots)
    if not only_asks then
      if was_started == '1' then refund_try(id) end
      put_in_queue(id)
    end
  end
  table.insert(moves, taker and 1 or 0)
end
return moves
