-- Deletes a lock that would have expired, had its key a TTL.
--
-- KEYS  the lock
-- Reply 1

--include lock.lua

if redis.call('pttl', key) == -1 and open('') and lock.expires <= now and lock.last < micros then
  redis.call('del', key)
end
return 1
