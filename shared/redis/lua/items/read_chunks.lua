-- Returns a file's next few chunks, which are none at its end, or nil if it has gone.
local item, first = ARGV[1], tonumber(ARGV[2])

local MAX_BYTES = 32768

if redis.call('EXISTS', ITEM .. item) == 0 then return false end
local chunks, bytes = {}, 0
for number = first, number_in(item, 'chunks') - 1 do
  table.insert(chunks, redis.call('HGET', ITEM .. item, whole(number)))
  bytes = bytes + #chunks[#chunks]
  if bytes > MAX_BYTES then break end
end
return chunks
