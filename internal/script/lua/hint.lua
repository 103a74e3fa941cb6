-- Tells a lock's watchers to look again.
--
-- KEYS  the lock, which only routes the call
-- ARGV  a channel
-- Reply 1

redis.pcall('publish', ARGV[1], '0')
return 1
