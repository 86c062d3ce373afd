-- Reads the resource index.
--
-- KEYS: the resource index
-- ARGV: the member that records the last search
-- Returns how many milliseconds ago the last search ended (or -1), and the names.

local searched_at = call('ZSCORE', KEYS[1], ARGV[1])
return {searched_at and math.max(0, now - searched_at) or -1, call('ZRANGE', KEYS[1], 0, -1)}
