-- Ends holds, tells their holders, and hands the lock on.
--
-- KEYS  the lock
-- ARGV  the newest token to break, so that a repeat spares the successors;
--       optionally, a channel on which other libraries wait
-- Reply 1

--include lock.lua

if not open('') then return 1 end
for _, field in ipairs(redis.call('hkeys', key)) do
  if string.sub(field, 1, #TICKET) == TICKET then getTicket(string.sub(field, #TICKET + 1)) end
end
local broken = {}
for _, t in pairs(tickets) do
  local token = t and getOwner(t.owner).token or 0
  if token > 0 and token <= tonumber(ARGV[1]) then broken[#broken + 1] = t end
end
for _, t in ipairs(broken) do
  removeTicket(t)
  tell(t, 'gone')
end
lock.last = lock.last + 128 -- past the tokens that a broken grant may be serving
lock.due = 0
sweep()
admit()
save(true)
if ARGV[2] then redis.pcall('publish', ARGV[2], '0') end
return 1
