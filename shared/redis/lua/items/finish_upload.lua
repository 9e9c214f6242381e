-- List a file if Redis still has all of its chunks. Returns 'ok' or 'lost'.
local item, chunks, version, record, ttl_ms = unpack(ARGV)

if number_in(item, 'chunks') ~= tonumber(chunks) then return 'lost' end
if not is_listed(item) then list_item(item, version, record, now + ttl_ms) end
return 'ok'
