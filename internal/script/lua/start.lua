-- What a script needs before it opens its lock, if it has to at all.

local key = KEYS[1]
local clock = redis.call('time')
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)

-- Over maxmemory, Redis refuses HSET unless the script has already written.
local function allowWritesOverMaxmemory()
  redis.call('hdel', key, '~none')
end
