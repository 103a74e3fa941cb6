-- Counts the keys that a cluster's node has, but shows in no slot.
--
-- Reply how many there are

local hidden = tonumber(string.match(redis.call('info', 'keyspace'), 'db0:keys=(%d+)') or 0)
for slot = 0, 16383 do
  if hidden <= 0 then return 0 end
  hidden = hidden - redis.call('cluster', 'countkeysinslot', slot)
end
return hidden
