-- KEYS: the pending sets of any number of queues
-- Returns for each whether it has messages.

local present = {}
for n, key in ipairs(KEYS) do present[n] = call('EXISTS', key) end
return present
