-- Returns how many lines of the batch may be jobs at once, how many are, how many bytes its tenant may still store,
-- and {job id, line} for some of the lines whose jobs have ended or, if asked, of any. The quota comes last.
local batch, model, takes_any = ARGV[1], ARGV[2], ARGV[3] == '1'

-- Enough to keep every slot busy from one step to the next, and few enough that the file stays where it is.
local LEAST_QUEUED, QUEUED_PER_SLOT = 32, 4
-- The quota does not count jobs, so this bounds those that a tenant has waiting, from however many batches.
local MAX_QUEUED_BYTES, JOB_OVERHEAD_BYTES = 4194304, 1024
local MAX_LINES, MAX_BYTES = 256, 1048576

write_even_if_full()
keep_model_known(model, MODEL_TTL_MS)
drop_expired_items()

local ids, lines, bytes = redis.call('HKEYS', LINES .. batch), {}, 0
for _, id in ipairs(ids) do
  if #lines == MAX_LINES or bytes > MAX_BYTES then break end
  if takes_any or redis.call('EXISTS', STATE .. id) == 0 then
    local line = redis.call('HGET', LINES .. batch, id)
    table.insert(lines, {id, line})
    bytes = bytes + #line
  end
end

local function queued_bytes()
  local total = 0
  for _, id in ipairs(redis.call('ZRANGE', SHARE .. split_name(batch) .. ':' .. model .. BULK, 0, -1)) do
    total = total + redis.call('STRLEN', JOB .. id) + JOB_OVERHEAD_BYTES
  end
  return total
end

local slots = 0
for _, worker in pairs(peers_of(model, '')) do slots = slots + worker.slots end
local window = slots + math.max(LEAST_QUEUED, QUEUED_PER_SLOT * slots)
if #ids - #lines < window and queued_bytes() > MAX_QUEUED_BYTES then window = 0 end
return {window, #ids, math.floor(room_of(split_name(batch), unpack(ARGV, 4))), lines}
