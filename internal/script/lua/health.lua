-- Writes as an acquire does, and leaves nothing.
--
-- KEYS  a key that is never used
-- Reply 1

redis.call('hset', KEYS[1], '~', '')
return redis.call('del', KEYS[1])
