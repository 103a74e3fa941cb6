-- The short paths of a lock that has one ticket and no queue.

-- loneClock returns a reply of TIME in microseconds, and how the header of a lock that is granted then begins.
local function loneClock(time)
  return time[1] * 1000000 + time[2], '1 lone ' .. time[1] .. ' ' .. time[2] .. ' '
end

-- takeFree grants a free lock, and returns the token. It does nothing if the
-- clock has not passed the floor. Its last two arguments are from loneClock.
local function takeFree(key, field, request, ttl, floor, token, header)
  if token <= math.abs(floor) then return false end
  redis.call('hset', key, field, '1', '~', header .. request)
  if $EXPIRE then redis.call('pexpire', key, ttl) end
  return token
end

-- isLone reports whether a lock is still as takeFree left it for this ticket. Then deleting it releases it.
local function isLone(key, id)
  local header = redis.pcall('hget', key, '~')
  return type(header) == 'string' and string.match(header, '^1 lone %d+ %d+ (%S+)') == id
end
