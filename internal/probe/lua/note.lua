-- Replaces a master's note, unless another Client has done so since it was read.
--
-- KEYS  the note
-- ARGV  the text that was read, or nothing; the new text
-- Reply 1, or 0 if the note has changed

local key = KEYS[1]
local text = redis.call('hget', key, '~note')
if not text and redis.call('exists', key) == 1 then return redis.error_reply('WRONGTYPE the key is no note') end
if (text or '') ~= ARGV[1] then return 0 end
redis.call('hdel', key, '~none') -- after which HSET works over maxmemory
redis.call('hset', key, '~note', ARGV[2])
return 1
