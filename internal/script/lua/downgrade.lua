-- Lowers a holder's weight to that of a reader, and lets other readers in.
--
-- KEYS  the lock
-- ARGV  ticket id; token
-- Reply 1 if it now reads, 0 if it no longer holds, -1 if MinHold keeps another of its holds

--include lock.lua

if not holds(ARGV[1], ARGV[2]) then return 0 end
local o = getOwner(getTicket(ARGV[1]).owner)
for _, field in ipairs(o.count > 1 and redis.call('hkeys', key) or {}) do
  local t = string.sub(field, 1, #TICKET) == TICKET and getTicket(string.sub(field, #TICKET + 1))
  if t and t.owner == o.id and t.state == 'kept' and t.deadline > now then return -1 end
end
lock.used, o.weight = lock.used - o.weight + 1, 1
putOwner(o)
sweep()
admit()
save(true)
return 1
