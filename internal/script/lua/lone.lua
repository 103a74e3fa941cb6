-- The short path to a lock that has one ticket and no queue.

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
