-- Marks a holder that the other servers of a quorum do not have, and has the
-- queue ask again. While it holds, answers to waiters say so.
--
-- KEYS  the lock
-- ARGV  an owner id
-- Reply 1

--include lock.lua

local o = open('') and getOwner(ARGV[1])
if not o or o.token == 0 or lock.stranded == o.id then return 1 end
pending[STRANDED] = o.id
local waiter = getOwner(lock.head)
for _ = 1, MAX_GRANTS do -- any others find out when they next check
  if not waiter then break end
  tell(firstTicket(waiter), 'check')
  waiter = getOwner(waiter.next)
end
save(true)
return 1
