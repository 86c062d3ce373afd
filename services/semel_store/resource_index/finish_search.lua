-- Records the end of a search, which has registered every resource that has data, and drops those not seen for long.
--
-- KEYS: the resource index
-- ARGV: the member that records the last search, and after how many milliseconds an unseen resource is dropped

call('ZADD', KEYS[1], now, ARGV[1])
call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - ARGV[2])
