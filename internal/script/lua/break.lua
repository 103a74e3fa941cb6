-- Ends holds, tells their holders, and hands the lock on.
--
-- KEYS  the lock
-- ARGV  a token, and 'upto' to break every hold up to it, so that a repeat spares
--       the successors, or 'only'; or else owner ids, and 'owners'; optionally, a
--       channel on which other libraries wait
-- Reply 1, or 0 if it is not known yet whether that token is the one inside

--include lock.lua

local PASSED_ON = 128 -- the most tokens that one grant may serve

if not open('') then return 1 end
for _, field in ipairs(redis.call('hkeys', key)) do
  if string.sub(field, 1, #TICKET) == TICKET then getTicket(string.sub(field, #TICKET + 1)) end
end
local wanted, broken = tonumber(ARGV[1]), {}
local settledOwner, settledToken = string.match(redis.call('hget', key, SETTLED) or '', '^(%S+) (%d+)$')
for _, t in pairs(tickets) do
  local token = t and t.deadline > now and getOwner(t.owner).token or 0
  if ARGV[2] == 'owners' then
    if t and string.find(' ' .. ARGV[1] .. ' ', ' ' .. t.owner .. ' ', 1, true) then broken[#broken + 1] = t end
  elseif token == 0 then
    -- It waits, or is about to be swept.
  elseif ARGV[2] == 'upto' then
    if token <= wanted then broken[#broken + 1] = t end
  elseif t.owner == settledOwner then
    if tonumber(settledToken) == wanted then broken[#broken + 1] = t end
  elseif mayPass(t) then
    if token <= wanted and wanted < token + PASSED_ON then return 0 end
  elseif token == wanted then
    broken[#broken + 1] = t
  end
end
for _, t in ipairs(broken) do
  removeTicket(t)
  tell(t, 'gone')
end
if #broken > 0 then lock.last = lock.last + PASSED_ON end
lock.due = 0
sweep()
admit()
save(true)
if ARGV[3] then redis.pcall('publish', ARGV[3], '0') end
return 1
