-- Moves a ticket's deadline, held or waiting. It never creates a ticket.
--
-- KEYS  the lock
-- ARGV  ticket id; TTL in ms; if it waits for more than one caller, their number
-- Reply {status, token, ms until a ticket may expire, weight in use, flags}

--include lock.lua

-- countCallers sets the seventh part of a ticket's description, which is absent for one caller.
local function countCallers(t, callers)
  local parts = {}
  for part in string.gmatch(t.about .. ',', '([^,]*),') do parts[#parts + 1] = part end
  if not callers and not parts[7] then return end
  for i = #parts + 1, 6 do parts[i] = '' end
  parts[7] = callers or '1'
  t.about = table.concat(parts, ',')
end

if not open(ARGV[1]) then return {'gone', 0, 0, 0} end
local t = liveTicket(ARGV[1])
sweep()
admit()
-- A kept ticket has been released: this renewal was overtaken.
if not t or t.state == 'kept' then return refuse('gone', true) end
t.deadline = math.max(t.deadline, now + ARGV[2])
if getOwner(t.owner).token == 0 then countCallers(t, ARGV[3]) end
putTicket(t)
return report(t, true)
