-- KEYS: the policy's ledger, and any idempotency key of one of its slots
-- Returns the names of that slot's hashes of bodiless keys.

local hashes = {}
for n, generation in ipairs(generations_of(KEYS[2])) do hashes[n] = of_slot('bodiless', KEYS[2]) .. ':' .. generation end
return hashes
