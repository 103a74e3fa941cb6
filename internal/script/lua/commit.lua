-- Shared by the scripts that write a record under a lock.

--include start.lua

allowWritesOverMaxmemory()

-- wroteAlready reports whether a ticket is the record's last writer. If so
-- it writes again, so that a WAIT after the script covers the record.
local function wroteAlready(record, writer, id)
  return writer == id and redis.call('hset', record, 'writer', id)
end

-- loneDeadline returns a ticket's deadline if it holds a lock in the short form under token, and
-- its release would only delete the key. For any other case it returns nil, and the lock must be opened.
local function loneDeadline(id, token)
  local header = redis.pcall('hget', key, '~')
  if type(header) ~= 'string' then return end
  local seconds, fraction, holder, ttl = string.match(header, '^1 lone (%d+) (%d+) (%S+) %S+ %a+ %d+ %d+ (%d+)')
  if holder ~= id then return end
  local granted = seconds * 1000000 + fraction
  local deadline = math.floor(granted / 1000) + ttl
  if granted == tonumber(token) and granted < micros and deadline > now then return deadline end
end
