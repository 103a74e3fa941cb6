-- Reads a Value's data or a Flight's result.
--
-- KEYS  the record
-- ARGV  the most bytes of data to send; for a watcher, the writer that it has seen
-- Reply what readRecord returns

--include record.lua

local record, time = KEYS[1], redis.call('time')
local reply, state = readRecord(record, time[1] * 1000000 + time[2], ARGV[1] + 0, ARGV[2])
if state == 'conflict' then return reply end
-- Changes nothing, but a demoted master refuses it, and the client then reconnects.
redis.call('hdel', record, '~none')
-- Until the time in 'watched', a store tells the watchers. They fetch at least once a minute.
if ARGV[2] and redis.call('exists', record) == 1 and tonumber(redis.call('hget', record, 'watched') or 0) < time[1] + 70 then
  redis.call('hset', record, 'watched', time[1] + 140)
end
return reply
