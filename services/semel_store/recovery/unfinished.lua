-- Reads the next few entries of some of a policy's sets of unfinished claims, the last to expire first.
--
-- KEYS: the policy's ledger, then the sets
-- ARGV: the expiry to go on from, how many entries to read below it, then for each set what its keys' names begin with
-- Returns now, and for each set whether it may have more, and {expiry, entry, record if its outcome is unknown} for each.
-- In place of a record it may give MUST_MIGRATE.

local from, count = ARGV[1], tonumber(ARGV[2])
local DIGEST_BYTES = 16
local HEX = string.rep('%02x', DIGEST_BYTES)

local function is_unknown(record)
  return state_of(record) == UNKNOWN
end

local function describe(entries, prefix, found)
  for at = 1, #found, 2 do
    local entry = found[at]
    local key = open(prefix .. string.format(HEX, string.byte(entry, 1, DIGEST_BYTES)))
    local record = key and find_record(key, string.sub(entry, DIGEST_BYTES + 1), is_unknown)
    local described = record and shown(record, tail_of(key, record)) or key and {} or MUST_MIGRATE
    entries[#entries + 1] = {tonumber(found[at + 1]), entry, described}
  end
end

local sets = {}
for n = 1, #KEYS - 1 do
  local set, entries = KEYS[n + 1], {}
  describe(entries, ARGV[n + 2], call('ZRANGE', set, from, from, 'BYSCORE', 'REV', 'WITHSCORES'))
  local below = call('ZRANGE', set, '(' .. from, now, 'BYSCORE', 'REV', 'LIMIT', 0, count, 'WITHSCORES')
  describe(entries, ARGV[n + 2], below)
  sets[n] = {#below == 2 * count and 1 or 0, entries}
end
return {now, sets}
