-- Says whether anybody waits. If not, the next acquire that has to wait publishes.
--
-- KEYS  the lock
-- ARGV  a channel; the holder's owner id, since in a quorum a holder may also wait
-- Reply 1 if somebody waits, otherwise 0

--include lock.lua

if not open('') then return 0 end
sweep()
admit()
local nobody = lock.head == '' or lock.head == ARGV[2] and lock.tail == ARGV[2]
if nobody then pending[CONTENDED] = ARGV[1] end
save(true)
return nobody and 0 or 1
