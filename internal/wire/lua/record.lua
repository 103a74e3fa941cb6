-- Adds to the record of a master's replicas.
--
-- KEYS  the record
-- ARGV  the master's replication id; how many Sentinels must vouch for it; then
--       for each replica its address, its standing, and for how many ms it has been missing
-- Reply 1, or 0 if this is another master

local key, id = KEYS[1], ARGV[1]
if not string.find(redis.call('info', 'replication'), 'master_replid:' .. id, 1, true) then return 0 end
local known, sentinels = unpack(redis.call('hmget', key, '~replid', '~sentinels'))
if not known and redis.call('exists', key) == 1 then return redis.error_reply('WRONGTYPE the key is no record of replicas') end

redis.call('hdel', key, '~none') -- after which HSET works over maxmemory
if known ~= id then
  redis.call('del', key)
  sentinels = 0
end
redis.call('hset', key, '~replid', id, '~sentinels', math.max(tonumber(sentinels), tonumber(ARGV[2])))

local time = redis.call('time')
for i = 3, #ARGV, 3 do
  local addr, standing = ARGV[i], ARGV[i + 1]
  if standing == 'missing' then
    standing = string.format('missing %d', time[1] * 1000 + math.floor(time[2] / 1000) - ARGV[i + 2])
  end
  -- Only a confirmation, which writes 'dropped', may stop a replica from counting.
  if standing ~= 'seen' or not redis.call('hget', key, addr) then redis.call('hset', key, addr, standing) end
end
return 1
