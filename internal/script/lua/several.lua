-- Runs acquires and releases of one lock in order, and opens and saves it only once.
--
-- KEYS  the lock
-- ARGV  for each, how many arguments follow, and then the first two of release,
--       or those of an acquire that waits or tries
-- Reply for each, what its own script would reply, or 0 if that must be run

--include lock.lua
--include requests.lua

-- preload reads the calls' tickets, and the owners that have their ids, in one command.
local function preload()
  local ids, names, at = {}, {}, 1
  while ARGV[at] do
    local count = ARGV[at] + 0
    local id = count == 2 and ARGV[at + 1] or string.match(ARGV[at + 2], '^%S+')
    local n = #ids + 1
    ids[n], names[2 * n - 1], names[2 * n], at = id, TICKET .. id, OWNER .. id, at + count + 1
  end
  local fields = redis.call('hmget', key, unpack(names))
  for i, id in ipairs(ids) do
    if tickets[id] == nil then tickets[id] = parseTicket(id, fields[2 * i - 1]) end
    if owners[id] == nil then owners[id] = parseOwner(id, fields[2 * i]) end
  end
end

local replies, at = {}, 1
if not open('') then
  if redis.call('exists', key) == 1 then return replies end
  create('', 'mutex', 0, 0) -- the first ticket sets the kind
end
preload()
while ARGV[at] do
  local count, reply = ARGV[at] + 0, nil
  if count == 2 then
    caller = ARGV[at + 1]
    reply = giveBack(caller, ARGV[at + 2], 0)
  else
    local request, mode, other = parseRequest(ARGV[at + 2]), nil, nil
    if count > 4 then mode, other = ARGV[at + 5], ARGV[at + 6] end
    caller = request.id
    local t, refusal = ask(ARGV[at + 1], request, ARGV[at + 4] + 0, mode, other)
    reply = t and standing(t) or answer(refusal, 0)
  end
  replies[#replies + 1], at = reply, at + count + 1
end
save() -- over maxmemory it fails with nothing done, and each call's own script decides
tellContended()
return replies
