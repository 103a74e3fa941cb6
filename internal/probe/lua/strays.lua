-- Looks for a cluster node's keys in slots that it does not serve. It is one script because all
-- Clients ask at once. Their pipelines would be served in turns, and might all run out of time.
--
-- ARGV  the prefix; the slots, as ranges such as '0-5 9-9'
-- Reply the slots that have a key under the prefix; those that have only others; how many keys
--       the node has that it shows in no slot

local MOST_KEYS = 1000 -- a slot with so many is taken to have one of ours among the rest

local asked, ours, others = {}, {}, {}
for first, last in string.gmatch(ARGV[2], '(%d+)-(%d+)') do
  for slot = tonumber(first), tonumber(last) do asked[slot] = true end
end

local function hasOurs(slot)
  local keys = redis.call('cluster', 'getkeysinslot', slot, MOST_KEYS)
  for _, key in ipairs(keys) do
    if string.sub(key, 1, #ARGV[1]) == ARGV[1] then return true end
  end
  return #keys == MOST_KEYS
end

local info = redis.pcall('info', 'keyspace') -- some services forbid it in scripts
local unseen = type(info) == 'string' and tonumber(string.match(info, 'db0:keys=(%d+)') or 0)
for slot = 0, 16383 do
  if unseen == 0 then break end
  local count = redis.call('cluster', 'countkeysinslot', slot)
  unseen = unseen and unseen - count
  if count > 0 and asked[slot] then table.insert(hasOurs(slot) and ours or others, slot) end
end
return {table.concat(ours, ' '), table.concat(others, ' '), unseen or 0}
