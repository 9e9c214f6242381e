-- Returns a page of a job's entries, from the given number on.
local id, first, count = unpack(ARGV)

local entries = {}
for _, record in ipairs(redis.call('XRANGE', LOG .. id, first .. '-0', '+', 'COUNT', count)) do
  table.insert(entries, record[2][2])
end
return entries
