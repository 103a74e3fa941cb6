-- Moves a ticket's deadline, held or waiting. It never creates a ticket.
--
-- KEYS  the lock
-- ARGV  ticket id; TTL in ms
-- Reply {status, token, ms until a ticket may expire, weight in use}

--include lock.lua

if not open(ARGV[1]) then return {'gone', 0, 0, 0} end
local t = liveTicket(ARGV[1])
sweep()
admit()
-- A kept ticket has been released: this renewal was overtaken.
if not t or t.state == 'kept' then return refuse('gone', true) end
t.deadline = math.max(t.deadline, now + ARGV[2])
putTicket(t)
return report(t, true)
