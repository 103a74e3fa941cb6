-- Tells which token a grant that may have been passed on has come to rest with.
--
-- KEYS  the lock
-- ARGV  ticket id; token
-- Reply 1

--include lock.lua

local t = open(ARGV[1]) and liveTicket(ARGV[1])
if t then
  settle(t, ARGV[2])
  save(true)
end
return 1
