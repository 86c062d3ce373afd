-- Reads some of a key's records.
--
-- KEYS: the policy's ledger, and the key
-- ARGV: the member of its index at which the last step ended, or 'c'
-- Returns now, where this step ended (empty at the end), and the records; or MUST_MIGRATE.

-- Redis gives a field only whole, and it may be a large response.
local ENOUGH_BYTES = 2 ^ 20

local key = open(KEYS[2])
if not key then return MUST_MIGRATE end
if not key.records then return {now, '', {key.only and shown(key.only, tail_of(key, key.only))}} end

-- Each record has exactly one mark that begins with 'c'.
local members, records, bytes = members_between(key, ARGV[1] .. '\0', 'd'), {}, 0
for n, member in ipairs(members) do
  local record = load(key, string.sub(member, -16))
  if record then
    local tail = tail_of(key, record)
    records[#records + 1], bytes = shown(record, tail), bytes + #tail
  end
  if n == MAX_MATCHES or bytes >= ENOUGH_BYTES then return {now, member, records} end
end
return {now, '', records}
