-- The directory is one set: "policy/NS/NAME" and "sink/NS/NAME", each scored by when it was last seen, and "searched".
--
-- KEYS: the directory
-- ARGV: the names to enter

for _, name in ipairs(ARGV) do call('ZADD', KEYS[1], now, name) end
