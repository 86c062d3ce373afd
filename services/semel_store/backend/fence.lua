-- A write that leaves nothing behind and costs no fsync. WAIT covers the connection's last write and all before it,
-- so after this one it also covers what a script only saw, such as the first copy of a duplicate.
--
-- KEYS: a key that does not exist

redis.set_repl(redis.REPL_REPLICA)
call('SET', KEYS[1], '')
call('DEL', KEYS[1])
