-- Stores or deletes a Value, if the ticket still holds its lock.
--
-- KEYS  the lock; the record
-- ARGV  ticket id; token; writer of the record that was loaded; the watchers'
--       channel; data, or nothing to delete
-- Reply 1 if it is done, now or by an earlier send; 0 if it was refused

--include lock.lua

local record, id, token = KEYS[2], ARGV[1], ARGV[2]
allowWritesOverMaxmemory()
if wroteAlready(record, id) then return 1 end
if not holds(id, token) then return 0 end
-- The load may have been answered by a master that had just been replaced.
local writer, watched = unpack(redis.call('hmget', record, 'writer', 'watched'))
if (writer or '') ~= ARGV[3] then
  if ARGV[5] or redis.call('exists', record) == 1 then return 0 end
end

save(true)
if ARGV[5] then
  redis.call('hset', record, 'format', '1', 'writer', id, 'data', ARGV[5])
else
  redis.call('del', record)
end
-- A record that was absent could not say whether it is watched.
if not writer or tonumber(watched or 0) * 1000 > now then redis.pcall('publish', ARGV[4], '0') end
return 1
