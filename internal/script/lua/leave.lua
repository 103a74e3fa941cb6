-- Takes a reader off a Flight's key, once it has its result or has given up.
--
-- KEYS  the lock; the record
-- ARGV  the reader's id; TTL in ms
-- Reply 1

--include lock.lua
--include readers.lua

allowWritesOverMaxmemory()
local noted = redis.pcall('hget', key, READERS)
if type(noted) == 'string' then redis.call('hset', key, READERS, without(noted, ARGV[1])) end
if listsReaders(KEYS[2]) then
  redis.call('hset', KEYS[2], 'readers', without(redis.call('hget', KEYS[2], 'readers'), ARGV[1]))
  trim(KEYS[2], tonumber(ARGV[2]))
end
return 1
