-- Reads a record, and takes its lock if that is free and the record is not kept.
--
-- KEYS  the lock; the record
-- ARGV  the first four arguments of acquire; the most bytes of data to send
-- Reply {'granted' or 'busy', token, what readRecord returns}

--include lone.lua
--include record.lua

local key, time = KEYS[1], redis.call('time')
local record, state = readRecord(KEYS[2], time, ARGV[5])
if redis.call('exists', key) == 1 then
  local id = string.match(ARGV[2], '^%S+')
  local fields = redis.pcall('hmget', key, '~', '~t:' .. id)
  if fields[2] or string.match(fields[1] or '', '^1 lone %d+ %d+ (%S+)') == id then
    return redis.error_reply('REPEATED the ticket is there already') -- 'busy' would say that it is not
  end
elseif not state then
  local token = takeFree(key, ARGV[1], ARGV[2], ARGV[3], ARGV[4], time)
  if token then return {'granted', token, record} end
end
if state ~= 'conflict' then redis.call('hdel', KEYS[2], '~none') end -- as in fetch
return {'busy', 0, record}
