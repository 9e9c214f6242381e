-- Keep pictures for longer. Returns the size of each, or 0 if it is not there.
local found = {}
for i = 3, #ARGV do
  local size = redis.call('EXISTS', key_of(ARGV[i])) == 1 and tonumber(redis.call('HGET', sizes, ARGV[i]))
  if size then renew(ARGV[i], tonumber(ARGV[2])) end
  table.insert(found, size or 0)
end
return found
