-- What an acquire and a release do to an open lock. Neither saves it.

local asked -- the channel of a holder that is to be told that somebody waits

-- ask returns the request's ticket, and 'renewed' if that was there already. Or else it
-- returns nil and the refusal. Its arguments are those of acquire.lua.
local function ask(field, request, floor, mode, other)
  raiseTo(floor)
  local t = liveTicket(request.id)
  sweep()
  admit()

  if t and t.state == 'kept' then return nil, 'gone' end
  if t then
    t.deadline = math.max(t.deadline, now + request.ttl)
    putTicket(t)
    return t, 'renewed'
  end

  local o = getOwner(request.owner)
  if mode == 'reenter' then
    local holding = o and o.token > 0 and (other == '-1' or o.token == tonumber(other))
    if not holding then return nil, 'gone' end
  end
  if lock.tickets > 0 and lock.kind ~= request.kind then return nil, 'conflict' end
  lock.kind = request.kind

  if not o then
    -- An owner that holds has had its turn at the head, so its place is the head.
    local peer = other and getOwner(other)
    local before = peer and peer.token == 0 and peer or not peer and mode ~= 'topup' and getOwner(lock.tail)
    o = newOwner(request, field)
    if not before and fits(o) then
      grant(o)
    elseif mode == 'try' then
      return nil, 'busy'
    else
      enqueue(o, before)
    end
  elseif o.token > 0 then
    if request.weight > o.weight then return nil, 'deadlock' end
  elseif mode == 'try' then
    return nil, 'busy'
  elseif request.weight >= o.weight then
    o.weight, o.limit = request.weight, request.limit
  end
  if mode == 'topup' and o.token == 0 and lock.head ~= o.id then -- an earlier ticket has left it a place further back
    dequeue(o)
    enqueue(o, false)
  end

  t = addTicket(request, o, now)
  admit()
  -- Waiters sleep until a lease in their way may end. They know nothing of a shorter one that goes ahead of them.
  if t.deadline < lock.expires and (o.token > 0 or o.next ~= '') then wake(MAX_GRANTS) end
  if o.token == 0 and lock.contended then asked, lock.contended, pending[CONTENDED] = lock.contended, false, false end
  if mode == 'topup' and o.token == 0 then pending[TOPUP] = o.id end
  return t
end

-- tellContended follows save.
local function tellContended()
  if asked then redis.pcall('publish', asked, '0') end
end

-- giveBack returns 1 if the ticket was there, and 0 if not. Its arguments are those of release.lua.
local function giveBack(id, lastToken, keep, granted)
  lock.last = math.max(lock.last, tonumber(lastToken))
  local t, o = liveTicket(id)
  -- Under another token the hold was lost, and a late acquire has added a ticket that nobody has held.
  local replaced = t and keep > 0 and (o.token == 0 or o.token ~= granted)
  if t then
    if keep == 0 or replaced then
      dropDeadline(t)
      removeTicket(t)
    elseif t.state ~= 'kept' then
      t.state, t.deadline = 'kept', now + keep + 1 -- now is rounded down
      putTicket(t)
      if mayPass(t) then settle(t, lastToken) else stamp(t, tonumber(lastToken)) end
      lock.due = 0 -- so that a sweep brings the key's expiry forward
      wake(MAX_GRANTS) -- to learn the new deadline; not only the head, which may leave
    end
  end
  sweep()
  admit()
  return t and not replaced and 1 or 0
end
