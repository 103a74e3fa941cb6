-- Records that owners of a quorum's lock have been broken, so that a MinHold
-- that is left on another server is neither heeded nor copied back.
--
-- KEYS  the lock's record of broken owners
-- ARGV  for how long, in ms; then the owner ids
-- Reply 1

local key, time = KEYS[1], redis.call('time')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('hdel', key, '~none') -- after a write, HSET works even over maxmemory

for i = 2, #ARGV do
  redis.call('hset', key, ARGV[i], math.max(now + ARGV[1], redis.call('hget', key, ARGV[i]) or 0))
end
local fields, latest = redis.call('hgetall', key), now + 1
for i = 1, #fields, 2 do
  local deadline = tonumber(fields[i + 1])
  if deadline <= now then redis.call('hdel', key, fields[i]) end
  latest = math.max(latest, deadline)
end
redis.call('pexpire', key, latest - now)
return 1
