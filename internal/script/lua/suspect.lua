-- Lets one of a quorum's waiters at a time look for a stranded holder, which
-- takes a read of the whole lock on every server.
--
-- KEYS  the lock
-- ARGV  the least time between two looks, in ms
-- Reply 1 if the caller is to look

local time = redis.call('time')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local header, last = unpack(redis.call('hmget', KEYS[1], '~', '~suspected'))
if not string.find(header or '', '^1 full ') or math.abs(now - (last or 0)) < tonumber(ARGV[1]) then return 0 end
redis.call('hset', KEYS[1], '~suspected', string.format('%d', now))
return 1
