-- Returns how many more lines the tenant should queue, how many bytes all items take, how many lines of the batch
-- are jobs now, and {job id, line} for some of those that have ended or, if asked, of any.
local batch, model, takes_any = ARGV[1], ARGV[2], ARGV[3] == '1'

-- Enough to keep every slot busy from one step to the next, and few enough that the file stays where it is.
local LEAST_QUEUED, QUEUED_PER_SLOT = 32, 4
local MAX_LINES, MAX_BYTES = 256, 1048576

write_even_if_full()
keep_model_known(model, POD_TTL_MS)
drop_expired_items()

local slots = 0
for _, worker in pairs(peers_of(model, '')) do slots = slots + worker.slots end
local queued = redis.call('ZCARD', SHARE .. split_name(batch) .. ':' .. model .. BULK)
local room = math.max(LEAST_QUEUED, QUEUED_PER_SLOT * slots) - queued

local ids, lines, bytes = redis.call('HKEYS', LINES .. batch), {}, 0
for _, id in ipairs(ids) do
  if #lines == MAX_LINES or bytes > MAX_BYTES then
    room = 0 -- Results that wait take memory which no quota counts.
    break
  end
  if takes_any or redis.call('EXISTS', STATE .. id) == 0 then
    local line = redis.call('HGET', LINES .. batch, id)
    table.insert(lines, {id, line})
    bytes = bytes + #line
  end
end
return {room, bytes_of('total'), #ids, lines}
