-- Ask whether a job would be admitted, before work is spent on it. Returns what enqueue would.
local model, tenant, counts = ARGV[1], ARGV[2], ARGV[7] == '1'

return admit(model, tenant, {unpack(ARGV, 3, 6)}, counts)
