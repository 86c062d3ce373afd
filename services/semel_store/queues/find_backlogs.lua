-- KEYS: one key of each of several queues
-- Returns for each whether it exists.

local present = {}
for n, key in ipairs(KEYS) do present[n] = call('EXISTS', key) end
return present
