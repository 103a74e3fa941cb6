-- Reads a record, and takes its lock if that is free and the record will not do.
-- A Flight's caller who has to wait is noted as a reader of the result to come.
--
-- KEYS  the lock; the record
-- ARGV  the first four arguments of acquire; the most bytes of data to send; ms past
--       its lifetime for which a result will do, or -1 if none will; a reader's id, or ''
-- Reply {'granted' or 'busy', token, what readRecord returns}; 'admitted' for a
--       grant that is not in the lone form

--include lone.lua
--include record.lua

local grace, readAt, header = ARGV[6] + 0, loneClock(redis.call('time'))
local record, state, ends, staleUntil = readRecord(KEYS[2], readAt, ARGV[5] + 0)
local stale = grace > 0 and staleUntil and readAt < math.min(staleUntil, ends + grace * 1000)
local settled = state == 'conflict' or state == 'kept' and grace >= 0
  or stale and readAt < tonumber(redis.call('hget', KEYS[2], 'retry')) -- a refresh has just failed

local held = redis.call('exists', KEYS[1]) == 1
if held then
  local id = string.match(ARGV[2], '^%S+')
  local fields = redis.pcall('hmget', KEYS[1], '~', '~t:' .. id)
  if fields[2] or string.match(fields[1] or '', '^1 lone %d+ %d+ (%S+)') == id then
    return redis.error_reply('REPEATED the ticket is there already') -- 'busy' would say that it is not
  end
elseif not settled then
  local token = takeFree(KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4], readAt, header)
  if token then return {'granted', token, record} end
end
if state ~= 'conflict' then redis.call('hdel', KEYS[2], '~none') end -- as in fetch
if settled or not string.find(ARGV[2], '^%S+ %S+ flight ') then return {'busy', 0, record} end

-- A Value's caller goes on to acquire. A Flight's cannot, if it is to refresh a
-- result or lead many keys at once, so it must get any lock that nobody has.

--include lock.lua
--include readers.lua

local request = parseRequest(ARGV[2])
if not held then
  create(request.id, 'flight', 0, 0)
elseif not open(request.id) then
  return {'busy', 0, record}
end
sweep()
if lock.tickets == 0 then
  local o = newOwner(request, ARGV[1])
  lock.kind = request.kind
  raiseTo(tonumber(ARGV[4]))
  enqueue(o, false)
  addTicket(request, o, now)
  admit()
  save()
  return {'admitted', o.token, record}
end
if not stale and ARGV[7] ~= '' then -- saving also converts a lone lock, which may have no other field
  pending[READERS] = without(redis.call('hget', key, READERS), ARGV[7]) .. ARGV[7] .. '=' .. clientOf(request.id) .. ' '
  admit()
  save(true)
end
return {'busy', 0, record}
