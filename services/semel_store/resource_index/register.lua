-- Adds resources to the resource index. The index is one sorted set of "policy/NS/NAME" and "sink/NS/NAME", each scored
-- by when it was last seen. One more member, "searched", is scored by when the last search ended.
--
-- KEYS: the resource index
-- ARGV: the names to add

for _, name in ipairs(ARGV) do call('ZADD', KEYS[1], now, name) end
