-- A Flight's result stays only while it is kept, or a reader has yet to fetch it.
--
-- Readers are listed as 'id=value ' each. While a run goes on they are on the lock,
-- and the value is their Client. A delivery moves them to the record, where the
-- value is the time in ms after which they count as dead.

local READERS = '~readers'

local function clientOf(ticketID)
  return string.match(ticketID, '^[^.]*')
end

-- without returns a list less one reader and, given the time, less the dead.
local function without(list, id, time)
  local rest = {}
  for reader, value in string.gmatch(list or '', '([^ =]+)=(%S+)') do
    if reader ~= id and not (time and tonumber(value) <= time) then rest[#rest + 1] = reader .. '=' .. value .. ' ' end
  end
  return table.concat(rest)
end

local function decimal(n) return string.format('%d', n) end

-- trimTo sets a record's expiry, given three of its fields, after writing any further fields and values.
-- One that nobody can read loses its data at once. The rest stays for the given ms, so that
-- a repeat of a script finds what the first did.
local function trimTo(record, receipt, kept, stale, readers, ...)
  local needed = 0
  for deadline in string.gmatch(readers, '=(%d+)') do needed = math.max(needed, tonumber(deadline)) end
  redis.call('hset', record, 'needed', decimal(needed), ...)
  local left = math.max(needed, kept == '0' and 0 or math.ceil(stale / 1000)) - now
  if left <= 0 then
    redis.call('hset', record, 'data', '', 'chain', '', 'at', '0', 'absent', '', 'kept', '0')
    left = receipt
  end
  redis.call('pexpire', record, decimal(left))
end

local function trim(record, receipt)
  trimTo(record, receipt, unpack(redis.call('hmget', record, 'kept', 'stale', 'readers')))
end

-- listsReaders is false for a record that an earlier release has written.
local function listsReaders(record)
  local fields = redis.pcall('hmget', record, 'writer', 'run')
  return type(fields) == 'table' and fields[2] and fields[1] == fields[2]
end
