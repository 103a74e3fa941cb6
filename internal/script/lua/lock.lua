-- The lock, shared by every script. docs/protocol.md describes the fields.
--
-- A script calls open(), changes records in memory, and ends with save().
-- Nothing reaches Redis or a subscriber before save(), so a script that fails
-- earlier leaves the lock as it was.

local HEADER, OWNER, TICKET = '~', '~o:', '~t:'
local CONTENDED, SETTLED, STRANDED, TOPUP = '~contended', '~settled', '~stranded', '~topup'
local HEARD = 'heard:$RUN' -- subscribers move with neither a key nor a failover
local NEVER = 2 ^ 52
local MAX_GRANTS, SWEEP_FIELDS = 100, 300 -- bound one script's work
local LONGEST_LEAP = 1000000              -- in microseconds; see raiseTo

--include start.lua

local lock                     -- the header
local caller                   -- id of the ticket that this script acts for
local owners, tickets = {}, {} -- records by id; false if absent
local pending = {}             -- field -> its record or value; false to delete it
local outbox = {}
local counted = {}             -- channel -> what Redis has said of its subscribers
local unfinished               -- admit has reached its bound

-- Records. Numbers go through %d, since '..' keeps only 14 digits. Users' text
-- goes last and through '..', since %s stops at a NUL. '+ 0' is a cheap tonumber.

local function parseOwner(id, text)
  if not text then return false end
  local token, weight, limit, count, prev, after, waiting, name =
    string.match(text, '^(%d+) (%d+) (%d+) (%d+) (%S*) (%S*) (%S*) (.*)$')
  return {id = id, token = token + 0, weight = weight + 0, limit = limit + 0,
    count = count + 0, prev = prev, next = after, waiting = waiting, name = name}
end

local function parseTicket(id, text)
  if not text then return false end
  local ownerID, deadline, state, since, about, channel =
    string.match(text, '^(%S+) (%d+) (%S+) (%d+) (%S+) (.*)$')
  return {id = id, owner = ownerID, deadline = deadline + 0, state = state,
    since = since + 0, about = about, channel = channel}
end

local function parseRequest(text)
  local id, ownerID, kind, weight, limit, ttl, about, channel =
    string.match(text, '^(%S+) (%S+) (%a+) (%d+) (%d+) (%d+) (%S+) (.*)$')
  return {id = id, owner = ownerID, kind = kind, weight = weight + 0,
    limit = limit + 0, ttl = ttl + 0, about = about, channel = channel}
end

local function getOwner(id)
  if id == '' then return false end
  if owners[id] == nil then owners[id] = parseOwner(id, redis.call('hget', key, OWNER .. id)) end
  return owners[id]
end

local function getTicket(id)
  if tickets[id] == nil then tickets[id] = parseTicket(id, redis.call('hget', key, TICKET .. id)) end
  return tickets[id]
end

local function encode(r)
  if r.deadline then
    return string.format('%s %d %s %d %s ', r.owner, r.deadline, r.state, r.since, r.about) .. r.channel
  end
  return string.format('%d %d %d %d %s %s %s ',
    r.token, r.weight, r.limit, r.count, r.prev, r.next, r.waiting) .. r.name
end

local function putOwner(o)
  owners[o.id], pending[OWNER .. o.id] = o, o
  if o.token > 0 then pending[o.name] = o.count end
end

local function putTicket(t)
  tickets[t.id], pending[TICKET .. t.id] = t, t
  lock.due = math.min(lock.due, t.deadline)
  lock.low = math.min(lock.low, t.deadline)
  lock.expires = math.max(lock.expires, t.deadline)
end

local function tell(t, news, token)
  if t.id ~= caller then outbox[#outbox + 1] = {t, news, token or 0} end
end

-- The queue is a doubly linked list of the owners that have no token yet.

local function link(before, after)
  if before then before.next = after and after.id or ''; putOwner(before)
  else lock.head = after and after.id or '' end
  if after then after.prev = before and before.id or ''; putOwner(after)
  else lock.tail = before and before.id or '' end
end

local function enqueue(o, before)
  local after = getOwner(before and before.next or lock.head)
  link(before, o)
  link(o, after)
end

local function dequeue(o)
  link(getOwner(o.prev), getOwner(o.next))
  o.prev, o.next = '', ''
end

local function firstTicket(o)
  return getTicket(string.match(o.waiting, '^[^,]+'))
end

local function newOwner(request, name)
  return {id = request.owner, token = 0, weight = request.weight, limit = request.limit,
    count = 0, prev = '', next = '', waiting = '', name = name}
end

local function addTicket(request, o, since)
  local t = {id = request.id, owner = o.id, deadline = since + request.ttl, state = 'plain',
    since = since, about = request.about, channel = request.channel}
  lock.tickets = lock.tickets + 1
  o.count = o.count + 1
  if o.token == 0 then o.waiting = o.waiting .. t.id .. ',' end
  putOwner(o)
  putTicket(t)
  return t
end

-- Without t's deadline the key's expiry may come forward. Finding out takes a
-- sweep, which is worth it only for a small lock and a gain of some size.
local function dropDeadline(t)
  if t.deadline >= lock.expires and t.deadline > lock.due + 100 and lock.tickets <= 16 then lock.due = 0 end
end

-- The owner keeps its weight, or its place, until its last ticket goes.
local function removeTicket(t)
  local o = getOwner(t.owner)
  tickets[t.id], pending[TICKET .. t.id] = false, false
  lock.tickets = lock.tickets - 1
  o.count = o.count - 1
  if o.count > 0 then
    local from, to = string.find(o.waiting, t.id .. ',', 1, true)
    if from then o.waiting = string.sub(o.waiting, 1, from - 1) .. string.sub(o.waiting, to + 1) end
    return putOwner(o)
  end
  if o.token > 0 then
    lock.used = lock.used - o.weight
    pending[o.name] = false
  else
    dequeue(o)
  end
  owners[o.id], pending[OWNER .. o.id] = false, false
end

local function create(id, kind, used, last)
  lock = {kind = kind, used = used, tickets = 0, last = last,
    due = NEVER, low = NEVER, expires = 0, cursor = '0', head = '', tail = ''}
  caller, tickets[id], owners[id] = id, false, false
end

-- open loads the header. It returns false if the key is absent or is not a
-- lock in this format.
local function open(id)
  caller = id
  local fields = redis.pcall('hmget', key, HEADER, TICKET .. id, OWNER .. id, CONTENDED, STRANDED, TOPUP)
  if type(fields) ~= 'table' or fields.err then
    -- Only a key of another type is excused; a refused command is an error.
    if redis.call('type', key).ok == 'hash' then redis.call('hmget', key, HEADER) end
    return false
  end
  local header = fields[1] or ''

  local kind, used, count, last, due, low, expires, cursor, head, tail =
    string.match(header, '^1 full (%a+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S*) (%S*)$')
  if kind then
    lock = {kind = kind, used = used + 0, tickets = count + 0, last = last + 0,
      due = due + 0, low = low + 0, expires = expires + 0,
      cursor = cursor, head = head, tail = tail, contended = fields[4], stranded = fields[5], topUp = fields[6]}
    tickets[id], owners[id] = parseTicket(id, fields[2]), parseOwner(id, fields[3])
    return true
  end

  local seconds, fraction, text = string.match(header, '^1 lone (%d+) (%d+) (.*)$')
  if not seconds then return false end
  local request, names = parseRequest(text), redis.call('hkeys', key)
  local o = newOwner(request, names[1] == HEADER and names[2] or names[1])
  o.token = seconds * 1000000 + fraction
  create(id, request.kind, o.weight, o.token)
  addTicket(request, o, math.floor(o.token / 1000))
  return true
end

-- liveTicket returns a ticket that has not run out, and its owner.
local function liveTicket(id)
  local t = getTicket(id)
  if t and t.deadline > now then return t, getOwner(t.owner) end
  if t then removeTicket(t) end
end

-- sweep drops expired tickets. It reads nothing until one may be due, and then
-- one page a script, so a pass over a large lock spans several scripts.
local function sweep()
  if lock.due > now then return end
  local fromStart, latest = lock.cursor == '0', 0
  if fromStart then lock.low = NEVER end
  local page = redis.call('hscan', key, lock.cursor, 'match', TICKET .. '*', 'count', SWEEP_FIELDS)
  for i = 1, #page[2], 2 do
    local id = string.sub(page[2][i], #TICKET + 1)
    if tickets[id] == nil then tickets[id] = parseTicket(id, page[2][i + 1]) end
  end
  local expired = {}
  for _, t in pairs(tickets) do
    if t and t.deadline <= now then
      expired[#expired + 1] = t
    elseif t then
      lock.low, latest = math.min(lock.low, t.deadline), math.max(latest, t.deadline)
    end
  end
  for _, t in ipairs(expired) do removeTicket(t) end
  lock.cursor = page[1]
  if lock.cursor == '0' then
    lock.due = lock.low
    if fromStart then lock.expires = latest end
  end
end

-- listeners counts a channel's subscribers on this server; nil if Redis won't say.
local function listeners(channel)
  counted[channel] = counted[channel] or redis.pcall('pubsub', 'numsub', channel)
  return type(counted[channel]) == 'table' and counted[channel][2] or nil
end

-- A waiter counts as dead only if it was seen listening here and no longer is.
local function abandoned(t)
  return t.deadline <= now or (t.id ~= caller and t.state == HEARD and listeners(t.channel) == 0)
end

-- wake has the first n waiters ask again.
local function wake(n)
  local o = getOwner(lock.head)
  for _ = 1, n do
    if not o then return end
    tell(firstTicket(o), 'check')
    o = getOwner(o.next)
  end
end

-- wakeLast has the last waiter that is alive ask again.
local function wakeLast()
  local o = getOwner(lock.tail)
  for _ = 1, MAX_GRANTS do
    if not o then return end
    if not abandoned(firstTicket(o)) then return tell(firstTicket(o), 'check') end
    o = getOwner(o.prev)
  end
end

-- raiseTo makes later tokens exceed a floor. A negative one is the present time, as far as the Client knows.
-- If the clock is behind that, it has stepped back, and may first have given tokens that the Client has not
-- heard of. The leap clears those. It is no longer than the step, so that a small error stays small.
local function raiseTo(floor)
  if floor < 0 then floor = -floor + math.min(-floor - micros, LONGEST_LEAP) end
  if floor >= micros then lock.last = math.max(lock.last, floor) end
end

local function fits(o) return lock.used + o.weight <= o.limit end

-- grant makes a holder of an owner that fits, and that nobody is ahead of.
local function grant(o)
  lock.used, lock.last = lock.used + o.weight, math.max(lock.last + 1, micros)
  o.token = lock.last
end

-- admit is the only place where a queued owner becomes a holder. It leaves
-- deadlines alone, so a late message cannot make a client trust a ticket longer.
local function admit()
  for _ = 1, MAX_GRANTS do
    if lock.kind == 'mutex' and lock.used > 0 then return end -- which spares a look at the head
    local o = getOwner(lock.head)
    if not o or lock.used >= o.limit then return end
    local first = firstTicket(o)
    if abandoned(first) then
      dropDeadline(first)
      removeTicket(first)
      tell(first, 'gone')
    elseif fits(o) then
      dequeue(o)
      grant(o)
      for id in string.gmatch(o.waiting, '[^,]+') do tell(getTicket(id), 'granted', o.token) end
      o.waiting = ''
      putOwner(o)
    else
      return
    end
  end
  unfinished = true
  wake(1) -- whose script carries on from here
  local head = getOwner(lock.head)
  if head and abandoned(firstTicket(head)) then wakeLast() end -- or nobody would, since waiters do not poll
end

-- handOn releases a ticket.
local function handOn(t)
  dropDeadline(t)
  removeTicket(t)
  sweep()
  admit()
end

local function inChunks(command, items)
  for i = 1, #items, 1000 do -- unpack has a limit
    redis.call(command, key, unpack(items, i, math.min(i + 999, #items)))
  end
end

-- save writes the lock and then sends the messages. Unless it deletes the key
-- it always writes, which is what makes a WAIT after it cover the ticket.
local function save(overMaxmemory)
  -- With the key gone the next token comes from the clock, so the key stays
  -- until the clock has passed the last one.
  if lock.tickets == 0 and lock.last < micros then
    redis.call('del', key)
  else
    if lock.tickets == 0 then lock.due, lock.low, lock.expires, lock.cursor = NEVER, NEVER, 0, '0' end
    local header = string.format('1 full %s %d %d %d %d %d %d %s %s %s', lock.kind, lock.used,
      lock.tickets, lock.last, lock.due, lock.low, lock.expires, lock.cursor, lock.head, lock.tail)
    local set, unset = {HEADER, header}, {}
    for field, value in pairs(pending) do
      if value then
        set[#set + 1] = field
        set[#set + 1] = type(value) == 'table' and encode(value) or value
      else
        unset[#unset + 1] = field
      end
    end
    if not pcall(inChunks, 'hset', set) then
      if overMaxmemory then allowWritesOverMaxmemory() end
      inChunks('hset', set)
    end
    inChunks('hdel', unset)
    if $EXPIRE or lock.tickets == 0 then
      redis.call('pexpire', key, math.max(lock.expires, math.floor(lock.last / 1000) + 1, now + 1) - now)
    else
      redis.call('persist', key) -- this server evicts keys that have a TTL
    end
  end
  for _, m in ipairs(outbox) do -- pcall, as the user may have no channels
    redis.pcall('publish', m[1].channel, string.format('%s %s %d %d', m[2], m[1].id, m[3], lock.used))
  end
end

-- untilDue is the time in ms until a ticket may expire; 0 if a sweep or admit is unfinished.
local function untilDue()
  if lock.cursor ~= '0' or unfinished then return 0 end
  return math.max(lock.due - now, 1)
end

-- answer says how a request stands. Its fifth part is a sum of flags. 1 is for quorums: it tells a waiter
-- that a stranded holder is in its way, and a holder that the head of the queue is topping up.
-- 2 tells a waiter that its Client is subscribed and scripts may publish, so that it will get a message.
local function answer(status, token, heard)
  local stranded = token == 0 and lock.stranded and getOwner(lock.stranded)
  local flagged = stranded and stranded.token > 0 or token > 0 and lock.topUp == lock.head
  return {status, token, untilDue(), lock.used, (flagged and 1 or 0) + (heard and 2 or 0)}
end

-- mayPublish is true where the server cannot say, as before Redis 7.
local function mayPublish(channel)
  return not redis.acl_check_cmd or select(2, pcall(redis.acl_check_cmd, 'publish', channel, '')) == true
end

-- standing returns the answer for the caller's ticket, and notes whether a waiter is listening.
local function standing(t)
  local token = getOwner(t.owner).token
  if token == 0 then
    t.state = (listeners(t.channel) or 0) > 0 and HEARD or 'plain'
    putTicket(t)
  end
  return answer(token > 0 and 'granted' or 'queued', token, token == 0 and t.state == HEARD and mayPublish(t.channel))
end

-- report saves the lock and replies with the state of the caller's ticket.
local function report(t, overMaxmemory)
  local reply = standing(t)
  save(overMaxmemory)
  return reply
end

local function refuse(status, overMaxmemory)
  save(overMaxmemory)
  return answer(status, 0)
end

-- holds opens the lock, and reports whether a ticket holds it under token.
local function holds(id, token)
  if not open(id) then return false end
  local t, o = liveTicket(id)
  return t and t.state ~= 'kept' and o.token == tonumber(token)
end

-- mayPass reports whether a ticket's grant may serve later tokens than its owner's.
local function mayPass(t)
  return string.find(t.about, '^[^,]*,[^,]*,[^,]*,[^,]*,pass')
end

local function settle(t, token)
  if mayPass(t) then pending[SETTLED] = t.owner .. ' ' .. token end
end

-- stamp records with a ticket the token by which its holder is known in a quorum,
-- and if given the runs of the servers on which it holds.
local function stamp(t, token, runs)
  local described, candidate, stamped, rest = string.match(t.about, '^([^,]*,[^,]*,[^,]*),?([^,]*),?(%d*)(.*)$')
  if token < (tonumber(stamped) or 0) then return end -- a later stamp has overtaken it
  t.about = string.format('%s,%s,%d', described, candidate, token) .. (runs and ',' .. runs or rest)
  putTicket(t)
end
