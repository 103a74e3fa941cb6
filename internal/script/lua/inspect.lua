-- Reads a lock without changing it.
--
-- KEYS  the lock
-- Reply {PTTL, time in microseconds, its fields if it is a lock in this format}

local key, time, fields = KEYS[1], redis.call('time'), {}
if redis.call('type', key).ok == 'hash' and string.find(redis.call('hget', key, '~') or '', '^1 %a+ ') then
  fields = redis.call('hgetall', key)
end
return {redis.call('pttl', key), time[1] * 1000000 + time[2], fields}
