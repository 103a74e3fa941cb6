-- Records the token and the weight under which a ticket's owner holds a quorum's
-- lock. Later tokens on this server will exceed that one. Stamps may come in any order.
--
-- KEYS  the lock
-- ARGV  ticket id; its token on this server; the quorum's token; the weight;
--       optionally, the runs on which it holds, and how many further tokens its grant may serve
-- Reply 1, or 0 if it no longer holds

--include lock.lua

if not holds(ARGV[1], ARGV[2]) then return 0 end
local t, token, weight = getTicket(ARGV[1]), tonumber(ARGV[3]), tonumber(ARGV[4])
local o = getOwner(t.owner)
stamp(t, token, ARGV[5])
lock.last = math.max(lock.last, token + (ARGV[6] or 0))
if weight < o.weight then
  lock.used, o.weight = lock.used - o.weight + weight, weight
  putOwner(o)
end
sweep()
admit()
save(true)
return 1
