-- Looks at a tenant's next ids between two bounds. Returns the last of them, or '' if there was none,
-- and {version, record, cancelling_at} for those that are listed.
local tenant, order, from, to = unpack(ARGV)

local PAGE = 100

local command = order == 'asc' and 'ZRANGEBYLEX' or 'ZREVRANGEBYLEX'
local ids = redis.call(command, ITEMS .. tenant, '(' .. from, '(' .. to, 'LIMIT', 0, PAGE)
local items = {}
for _, id in ipairs(ids) do
  if is_listed(tenant .. ':' .. id) then table.insert(items, describe_item(tenant .. ':' .. id)) end
end
return {ids[#ids] or '', items}
