-- Reads a Value's data or a Flight's result.
--
-- KEYS  the record
-- ARGV  the most bytes of data to send; for a watcher, the writer that it has seen
-- Reply {'found', 'none' or 'conflict', writer, data, 1 if data is an error's
--       message, the run's end and the time now in microseconds, 1 if it is still
--       kept}, or the size alone if the data is larger. Data that a watcher has is left out.

local record, time = KEYS[1], redis.call('time')
local micros = time[1] * 1000000 + time[2]
local kind = redis.call('type', record).ok
if kind ~= 'none' and (kind ~= 'hash' or redis.call('hget', record, 'format') ~= '1') then
  return {'conflict', '', '', 0, 0, micros, 0}
end
-- Changes nothing, but a demoted master refuses it, and the client then reconnects.
redis.call('hdel', record, '~none')
if ARGV[2] and kind == 'hash' then
  local writer, watched = unpack(redis.call('hmget', record, 'writer', 'watched'))
  -- Until then, a store tells the watchers.
  if tonumber(watched or 0) < time[1] + 5 then redis.call('hset', record, 'watched', time[1] + 10) end
  if writer == ARGV[2] then return {'found', writer, '', 0, 0, micros, 0} end
end
local writer, data, failed, at, kept = unpack(redis.call('hmget', record, 'writer', 'data', 'failed', 'at', 'kept'))
if data and #data > tonumber(ARGV[1]) then return #data end
return {kind == 'none' and 'none' or 'found', writer or '', data or '', tonumber(failed or 0),
  tonumber(at or 0), micros, tonumber(kept or 0) > micros and 1 or 0}
