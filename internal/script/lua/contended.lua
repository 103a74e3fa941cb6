-- Says whether anybody waits. If not, the next acquire that has to wait publishes.
--
-- KEYS  the lock
-- ARGV  a channel
-- Reply 1 if somebody waits, otherwise 0

--include lock.lua

if not open('') then return 0 end
sweep()
admit()
if lock.head == '' then pending[CONTENDED] = ARGV[1] end
save(true)
return lock.head == '' and 0 or 1
