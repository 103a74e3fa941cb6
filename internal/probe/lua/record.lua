-- Adds to the record of a master's replicas.
--
-- KEYS  the record
-- ARGV  the master's replication id, or else its run id; its run id; 1 if it has been
--       master for all that run; how many Sentinels must vouch for it; then for each
--       replica its address, its standing, and since when, in ms
-- Reply 1, or 0 if this is another master

local key, id, run = KEYS[1], ARGV[1], ARGV[2]
local section, field = 'replication', 'master_replid'
if id == run then section, field = 'server', 'run_id' end
local info = redis.pcall('info', section) -- some services forbid it in scripts
local ownID = type(info) == 'string' and string.match(info, field .. ':(%w+)')
if ownID and ownID ~= id then return 0 end
local knownID, knownRun, sentinels = unpack(redis.call('hmget', key, '~replid', '~run', '~sentinels'))
if not knownID and redis.call('exists', key) == 1 then return redis.error_reply('WRONGTYPE the key is no record of replicas') end

redis.call('hdel', key, '~none') -- after which HSET works over maxmemory
if knownID ~= id and not (knownRun == run and ARGV[3] == '1') then
  redis.call('del', key)
  sentinels = 0
end
redis.call('hset', key, '~replid', id, '~run', run, '~sentinels', math.max(tonumber(sentinels) or 0, tonumber(ARGV[4])))

for i = 5, #ARGV, 3 do
  local addr, standing, since = ARGV[i], ARGV[i + 1], tonumber(ARGV[i + 2])
  local known = tonumber(string.match(redis.call('hget', key, addr) or '', '%d+$'))
  -- Only a confirmation may stop a replica from counting, and not one from
  -- before the replica last came or went.
  if not known or standing ~= 'seen' and (standing ~= 'dropped' or since >= known) then
    redis.call('hset', key, addr, string.format('%s %d', standing, math.max(since, known or 0)))
  end
end
return 1
