-- Stops a Flight's result, and that of the run under way, from being kept, or
-- from going to any caller but those who have already come.
--
-- KEYS  the lock; the record
-- Reply 1

--include lock.lua
--include readers.lua

allowWritesOverMaxmemory()
if open('') and lock.used > 0 then
  local last = string.format('%d', lock.last)
  if redis.call('hget', key, '~forgotten') ~= last then
    pending['~forgotten'], pending['~forgottenAt'] = last, string.format('%d', micros)
  end
  save(true)
end
local needed = redis.call('hget', KEYS[2], 'needed')
if needed then
  redis.call('hset', KEYS[2], 'kept', '0')
  -- Not deleted at once, so that a repeat has something to write for its WAIT.
  redis.call('pexpire', KEYS[2], math.max(needed - now, 2000))
  if listsReaders(KEYS[2]) then trim(KEYS[2], 2000) end
end
return 1
