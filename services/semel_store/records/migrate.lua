-- Moves some of a key's records from format 1, in which they were fields of a hash under the key's name:
--
--   'c' .. caller    a record: a header (below), then the claim's note or the stored response
--   'r' .. request   an index, which is not needed
--   't' .. owner     a tombstone
--
-- KEYS: the policy's ledger, and the key
-- Returns 1 once the key has been migrated, or 0 if it takes another step.

-- It holds the format, state, status, owner, request, identified_by, claimed_at, ends_at and retention.
local OLD_HEADER, OLD_HEADER_BYTES = '>BBHc16c16c8I6I6I6', 62
local FIELDS_AT_A_TIME, ENOUGH_BYTES = 128, 2 ^ 22

local name, remaining = KEYS[2], companion('format1', KEYS[2])
local key = as_indexed(name)
if call('TYPE', name).ok == 'hash' then
  call('RENAME', name, remaining)
  key = open_missing(name)
elseif open(name) then
  return 1
end

local function is_once(state, tail)
  if state == DONE then return string.sub(tail, 1, 1) == 'J' end
  return string.sub(tail, -6) == '\164ONCE\160' -- a note's method and empty path
end

local function move_record(caller, value)
  if string.byte(value) ~= 1 then newer_format(value) end
  local _, state, status, owner, request, identified_by, claimed_at, ends_at, retention = struct.unpack(OLD_HEADER, value)
  if ends_at + retention <= now then return end
  local tail = string.sub(value, OLD_HEADER_BYTES + 1)
  local identity = identified_by .. (identified_by == NO_DIGEST and NO_DIGEST or string.sub(caller, 1, 8))
  save(key, {
    state = state, status = status, claimed_at = claimed_at, ends_at = ends_at, retention = retention,
    resolved = state == DONE and string.sub(tail, 1, 1) == 'R', redirected_from = NO_DIGEST, owner = owner,
    terms = caller .. request .. NO_DIGEST .. (is_once(state, tail) and ONCE or identity) .. NO_DIGEST,
  }, tail)
end

local function move_some()
  local bytes = 0
  for _, field in ipairs(call('HRANDFIELD', remaining, FIELDS_AT_A_TIME)) do
    local kind, digest, value = string.sub(field, 1, 1), string.sub(field, 2), call('HGET', remaining, field)
    if kind == 'c' then move_record(digest, value)
    elseif kind == 't' and tonumber(value) > now then bury(key, digest) end
    call('HDEL', remaining, field)
    bytes = bytes + #value
    if bytes >= ENOUGH_BYTES then return end
  end
end

-- Scripts do not roll back, so what remains must be marked even after an error.
local ok, failure = pcall(move_some)
local expiry = call('PEXPIRETIME', remaining)
if expiry == -2 then
  if key.records then call('ZREM', name, MIGRATING) end
  save_ledger()
  return 1
end
make_indexed(key)
call('ZADD', name, 0, MIGRATING)
keep_until(key, math.max(expiry, now + TOMBSTONE_MS))
save_ledger()
if not ok then error(failure) end
return 0
