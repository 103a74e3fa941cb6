-- Reads a lock without changing it.
--
-- KEYS  the lock; on a quorum, its record of broken owners
-- Reply {PTTL, time in microseconds, its fields if it is a lock in this format, the broken owners}

local key, time, fields = KEYS[1], redis.call('time'), {}
if redis.call('type', key).ok == 'hash' and string.find(redis.call('hget', key, '~') or '', '^1 %a+ ') then
  fields = redis.call('hgetall', key)
end
return {redis.call('pttl', key), time[1] * 1000000 + time[2], fields, KEYS[2] and redis.call('hkeys', KEYS[2]) or {}}
