-- Ends a search, which has entered every resource that has data.
--
-- KEYS: the directory
-- ARGV: the mark of a search, and for how many milliseconds a resource must not have been seen to be dropped

call('ZADD', KEYS[1], now, ARGV[1])
call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - ARGV[2])
