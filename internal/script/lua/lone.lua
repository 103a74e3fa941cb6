-- The short paths of a lock that has one ticket and no queue.

-- takeFree grants a free lock, and returns the token. It does nothing if the
-- clock has not passed the floor.
local function takeFree(key, field, request, ttl, floor, time)
  local token = time[1] * 1000000 + time[2]
  if token <= math.abs(tonumber(floor)) then return false end
  redis.call('hset', key, field, '1', '~', '1 lone ' .. time[1] .. ' ' .. time[2] .. ' ' .. request)
  if $EXPIRE then redis.call('pexpire', key, ttl) end
  return token
end

-- dropLone deletes a lock that is still as takeFree left it for this ticket.
local function dropLone(key, id)
  local header = redis.pcall('hget', key, '~')
  return type(header) == 'string' and string.match(header, '^1 lone %d+ %d+ (%S+)') == id
    and redis.call('del', key)
end
