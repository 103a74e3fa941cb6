-- Writes without changing anything. From Redis 8 on, WAIT covers only what
-- came before its own connection's last write.
--
-- KEYS  a hash, or an absent key
-- Reply 1

redis.call('hdel', KEYS[1], '~none') -- after which HSET works over maxmemory
redis.call('hset', KEYS[1], '~none', '')
return redis.call('hdel', KEYS[1], '~none')
