-- Stops a Flight's result, and that of the run under way, from being kept.
-- Those who were already waiting still get them.
--
-- KEYS  the lock; the record
-- Reply 1

--include lock.lua

allowWritesOverMaxmemory()
if open('') and lock.used > 0 then
  pending['~forgotten'] = string.format('%d', lock.last)
  save(true)
end
local needed = redis.call('hget', KEYS[2], 'needed')
if needed then
  redis.call('hset', KEYS[2], 'kept', '0')
  -- Not deleted at once, so that a repeat has something to write for its WAIT.
  redis.call('pexpire', KEYS[2], math.max(needed - now, 2000))
end
return 1
