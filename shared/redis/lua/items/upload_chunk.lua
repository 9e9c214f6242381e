-- Add the next chunk to a file that is being uploaded. Returns 'ok', 'full' or 'lost'.
local item, number, chunk, quota_bytes = ARGV[1], tonumber(ARGV[2]), ARGV[3], tonumber(ARGV[4])

-- An upload whose pod or client has gone gives its room back after this.
local STALL_MS = 120000

local chunks = number_in(item, 'chunks')
if number < chunks then return 'ok' end
if number > chunks then return 'lost' end
-- No write comes before this one, so that a Redis which is out of memory refuses it.
add_chunk(item, chunk)
keep_item(item, now + STALL_MS)
drop_expired_items()
return bytes_of('total') > quota_bytes and 'full' or 'ok'
