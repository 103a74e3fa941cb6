-- Gives a quorum's server a MinHold that another server has. Like a holder that
-- tops up, it goes to the head of the queue, and is granted when there is room.
--
-- KEYS  the lock; its record of broken owners
-- ARGV  the kept ticket as a request, whose TTL is its whole life; its age in ms; the quorum's token
-- Reply 1, or 0 if it has been broken or the key is in other use

--include lock.lua

local request = parseRequest(ARGV[1])
if redis.call('hget', KEYS[2], request.owner) then return 0 end
if redis.call('exists', key) == 0 then
  create(request.id, request.kind, 0, 0)
elseif not open(request.id) then
  return 0
end

local t = liveTicket(request.id)
sweep()
if lock.tickets > 0 and lock.kind ~= request.kind then return 0 end
lock.kind, lock.last = request.kind, math.max(lock.last, tonumber(ARGV[3]))
if not t then
  local o = getOwner(request.owner)
  if not o then
    o = newOwner(request, request.owner)
    enqueue(o, false)
    pending[TOPUP] = o.id
  end
  addTicket(request, o, now - ARGV[2]).state = 'kept'
end
admit()
save()
return 1
