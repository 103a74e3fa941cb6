-- The short paths of a lock that has one ticket and no queue.

-- takeFree grants a free lock, and returns the token.
local function takeFree(key, field, request, ttl, time)
  redis.call('hset', key, field, '1', '~', '1 lone ' .. time[1] .. ' ' .. time[2] .. ' ' .. request)
  redis.call('pexpire', key, ttl)
  return time[1] * 1000000 + time[2]
end

-- dropLone deletes a lock that is still as takeFree left it for this ticket.
local function dropLone(key, id)
  local header = redis.pcall('hget', key, '~')
  return type(header) == 'string' and string.match(header, '^1 lone %d+ %d+ (%S+)') == id
    and redis.call('del', key)
end
