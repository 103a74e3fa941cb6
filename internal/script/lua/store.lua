-- Stores or deletes a Value, if the ticket still holds its lock.
--
-- KEYS  the lock; the record
-- ARGV  ticket id; token; writer of the record that was loaded; the watchers'
--       channel; then, unless it is to be deleted, 'release' or 'hold', and the data
-- Reply 1 if it is done, now or by an earlier send; 2 if the ticket is released
--       too; 0 if it was refused

--include commit.lua

local MAX_RECEIPTS = 16

local record, id, token, data = KEYS[2], ARGV[1], ARGV[2], ARGV[6]
local writer, watched, receipts = unpack(redis.call('hmget', record, 'writer', 'watched', 'receipts'))
if receipts and string.find(receipts, ' ' .. id .. ' ', 1, true) then
  redis.call('hset', record, 'receipts', receipts) -- for the WAIT
  return 2
end
if wroteAlready(record, writer, id) then return 1 end
-- The load may have been answered by a master that had just been replaced.
if (writer or '') ~= ARGV[3] then
  if data or redis.call('exists', record) == 1 then return 0 end
end

-- Once the lock is free, another writer may come before a repeat of this script.
-- A receipt answers that repeat for as long as the lease would have lasted. A
-- client that stores again has no more use for its last one.
-- withReceipt returns the receipts with the ticket's own, or false if it is not to be released.
local function withReceipt(ownDeadline)
  if ARGV[5] ~= 'release' then return false end
  local kept, client = {string.format(' %s %d', id, ownDeadline)}, string.match(id, '^[^.]*')
  for other, deadline in string.gmatch(receipts or '', ' (%S+) (%d+)') do
    if deadline + 0 > now and string.match(other, '^[^.]*') ~= client then kept[#kept + 1] = ' ' .. other .. ' ' .. deadline end
  end
  return #kept <= MAX_RECEIPTS and table.concat(kept)
end

local function write(released)
  if data then
    redis.call('hset', record, 'format', '1', 'writer', id, 'data', data, 'receipts', released or receipts or '')
  else
    redis.call('del', record)
  end
  -- A record that was absent could not say whether it is watched.
  if not writer or tonumber(watched or 0) * 1000 > now then redis.pcall('publish', ARGV[4], '0') end
  return released and 2 or 1
end

local lone = loneDeadline(id, token)
local released = lone and withReceipt(lone)
if released then
  redis.call('del', key)
  return write(released)
end

--include lock.lua

if not holds(id, token) then return 0 end
released = withReceipt(getTicket(id).deadline)
if released then handOn(getTicket(id)) end
save(true)
return write(released)
