-- Keep other pods away from a step that takes long.
local batch, token = unpack(ARGV)

if may_step(batch, token) then
  write_even_if_full()
  step_at(batch, now + LEASE_MS)
end
