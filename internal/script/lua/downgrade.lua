-- Lowers a holder's weight to that of a reader, and lets other readers in.
--
-- KEYS  the lock
-- ARGV  ticket id; token
-- Reply 1 if it now reads, 0 if it no longer holds

--include lock.lua

if not holds(ARGV[1], ARGV[2]) then return 0 end
local o = getOwner(getTicket(ARGV[1]).owner)
lock.used, o.weight = lock.used - o.weight + 1, 1
putOwner(o)
sweep()
admit()
save(true)
return 1
