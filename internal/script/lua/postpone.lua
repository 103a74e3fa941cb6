-- Releases the ticket of a refresh that has failed. The stale result stays, and
-- the next refresh is put off, for twice as long after each failure.
--
-- KEYS  the lock; the record
-- ARGV  ticket id; token; the first and the longest pause in ms
-- Reply 2, or 0 if the ticket does not hold

--include lock.lua
--include readers.lua

allowWritesOverMaxmemory()
if not holds(ARGV[1], ARGV[2]) then return 0 end
if listsReaders(KEYS[2]) then
  local failures = tonumber(redis.call('hget', KEYS[2], 'failures'))
  local pause = math.min(ARGV[3] * 2 ^ math.min(failures, 20), tonumber(ARGV[4]))
  redis.call('hset', KEYS[2], 'failures', string.format('%d', failures + 1), 'retry', string.format('%d', micros + pause * 1000))
end
handOn(getTicket(ARGV[1]))
save(true)
return 2
