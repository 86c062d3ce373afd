-- Weighs the next few keys of this server. SCAN goes by hash, so those it has given are a fair sample of all.
--
-- ARGV: where the last step ended (or 0), how many keys to take, and the bytes to add to each
-- Returns where this step ended (0 at the end), how many keys it saw, how many of them are not Semel's, and for each
-- policy {name, idempotency keys, bytes, the sum of their squares}.

local FIELDS_TO_WEIGH = 16 -- of a hash or set that has more, Redis takes the average

local cursor, keys = unpack(call('SCAN', ARGV[1], 'COUNT', ARGV[2]))
local bookkeeping, policies, foreign = tonumber(ARGV[3]), {}, 0
for _, key in ipairs(keys) do
  local kind, policy = string.match(key, '^semel:(%a+):{([^:}]+)')
  if kind == 'key' or kind == 'records' or kind == 'unfinished' then
    local bytes = (call('MEMORY', 'USAGE', key, 'SAMPLES', FIELDS_TO_WEIGH) or 0) + bookkeeping
    local sums = policies[policy] or {policy, 0, 0, 0}
    policies[policy], sums[3], sums[4] = sums, sums[3] + bytes, sums[4] + bytes * bytes
    if kind == 'key' then sums[2] = sums[2] + 1 end
  elseif not kind then
    foreign = foreign + 1
  end
end

local rows = {}
for _, sums in pairs(policies) do rows[#rows + 1] = sums end
return {cursor, #keys, foreign, rows}
