-- Add the next chunk to a file that is being uploaded. Returns 'ok', 'full' or 'lost'.
-- The last three arguments are the quota.
local item, number, chunk = ARGV[1], tonumber(ARGV[2]), ARGV[3]

-- An upload whose pod or client has gone gives its room back after this.
local STALL_MS = 120000

local chunks = number_in(item, 'chunks')
if number < chunks then return 'ok' end
if number > chunks then return 'lost' end
-- No write comes before this one, so that a Redis which is out of memory refuses it.
add_chunk(item, chunk)
keep_item(item, now + STALL_MS)
drop_expired_items()
return room_of(split_name(item), unpack(ARGV, 4)) < 0 and 'full' or 'ok'
