-- Reads a Value's data or a Flight's result.
--
-- KEYS  the record
-- Reply {'found', 'none' or 'conflict', writer, data, 1 if data is an error's
--       message, age in microseconds, 1 if it is still kept}

if redis.call('exists', KEYS[1]) == 0 then return {'none', '', '', 0, 0, 0} end
if redis.call('type', KEYS[1]).ok ~= 'hash' or redis.call('hget', KEYS[1], 'format') ~= '1' then
  return {'conflict', '', '', 0, 0, 0}
end
local time = redis.call('time')
local micros = time[1] * 1000000 + time[2]
local writer, data, failed, at, kept = unpack(redis.call('hmget', KEYS[1], 'writer', 'data', 'failed', 'at', 'kept'))
return {'found', writer or '', data or '', tonumber(failed or 0), micros - (at or micros),
  tonumber(kept or 0) > micros and 1 or 0}
