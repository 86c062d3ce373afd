-- A policy's ledger, which keeps running counts of what the policy holds. It is KEYS[1]. In a cluster, each of the
-- policy's hash slots has one.
--
-- Records expire by themselves, so they are counted in buckets by when they expire. The ledger is a hash of:
--
--   a bucket's end   its number of records, and their bytes: those that stay, those of bodies that can be given up,
--                    and of the latter those of failures
--   'totals'         the sums of the buckets that have not ended, and the rest of the fields below

local LEDGER, BUCKET, TOTALS = KEYS[1], '>dddd', '>dddddddddd'
local BUCKETS_PER_LIFE, SHORTEST_BUCKET_MS = 32, 256 -- a record is counted for at most a 32nd longer than it lives
local NEVER = 2 ^ 50

local ledger = {
  keys = 0, key_bytes = 0, body_bytes = 0, failure_bytes = 0,
  first_end = NEVER, last_end = 0, -- of its buckets
  limit = 0, limit_at = 0, -- the policy's `maxStoredBytes`, and when that last changed
  bodies_from = 0, -- the bodies of successes that finished before this have been given up
  bodiless_until = 0, -- when the last record that gave up its body expires
}
local stored_totals, changes, ended, grown_bytes = call('HGET', LEDGER, 'totals'), {}, {}, 0

local function add_to_totals(keys, key_bytes, body_bytes, failure_bytes)
  ledger.keys, ledger.key_bytes = ledger.keys + keys, ledger.key_bytes + key_bytes
  ledger.body_bytes, ledger.failure_bytes = ledger.body_bytes + body_bytes, ledger.failure_bytes + failure_bytes
end

if stored_totals then
  ledger.keys, ledger.key_bytes, ledger.body_bytes, ledger.failure_bytes, ledger.first_end, ledger.last_end,
    ledger.limit, ledger.limit_at, ledger.bodies_from, ledger.bodiless_until = struct.unpack(TOTALS, stored_totals)
end
local expires_at_first = ledger.last_end

if ledger.first_end <= now then
  ledger.keys, ledger.key_bytes, ledger.body_bytes, ledger.failure_bytes, ledger.first_end = 0, 0, 0, 0, NEVER
  local fields = call('HGETALL', LEDGER)
  for at = 1, #fields, 2 do
    local ends_at = tonumber(fields[at])
    if ends_at and ends_at <= now then
      ended[#ended + 1] = fields[at]
    elseif ends_at then
      ledger.first_end = math.min(ledger.first_end, ends_at)
      add_to_totals(struct.unpack(BUCKET, fields[at + 1]))
    end
  end
end

-- The end of the period that holds `moment`. Periods are a power of two long, and about `parts` of them make a `life`.
local function end_of_period(moment, life, parts)
  local _, bits = math.frexp(life / parts)
  return moment + -moment % math.max(2 ^ (bits - 1), SHORTEST_BUCKET_MS)
end

local function bucket_of(expiry, life)
  return end_of_period(expiry, life, BUCKETS_PER_LIFE)
end

local function tally(bucket, keys, key_bytes, body_bytes, failure_bytes)
  if bucket <= now then return end
  local change = changes[bucket]
  if change then
    change[1], change[2] = change[1] + keys, change[2] + key_bytes
    change[3], change[4] = change[3] + body_bytes, change[4] + failure_bytes
  else
    changes[bucket] = {keys, key_bytes, body_bytes, failure_bytes}
  end
  grown_bytes = grown_bytes + key_bytes + body_bytes
  add_to_totals(keys, key_bytes, body_bytes, failure_bytes)
end

-- Writes only what changed, so that a replay costs no fsync.
local function save_ledger()
  for _, field in ipairs(ended) do call('HDEL', LEDGER, field) end
  local fields = {}
  for bucket, change in pairs(changes) do
    local field = string.format('%d', bucket)
    local before = call('HGET', LEDGER, field)
    if before then
      for n, count in ipairs({struct.unpack(BUCKET, before)}) do change[n] = (change[n] or 0) + count end
    end
    fields[#fields + 1], fields[#fields + 2] = field, struct.pack(BUCKET, unpack(change, 1, 4))
    ledger.first_end, ledger.last_end = math.min(ledger.first_end, bucket), math.max(ledger.last_end, bucket)
  end
  if ledger.last_end <= now then return end
  local totals = struct.pack(TOTALS, ledger.keys, ledger.key_bytes, ledger.body_bytes, ledger.failure_bytes,
    ledger.first_end, ledger.last_end, ledger.limit, ledger.limit_at, ledger.bodies_from, ledger.bodiless_until)
  if totals ~= stored_totals or #fields > 0 then call('HSET', LEDGER, 'totals', totals, unpack(fields)) end
  if ledger.last_end > expires_at_first then call('PEXPIREAT', LEDGER, string.format('%d', ledger.last_end)) end
end

-- The fields of `Totals` in `ledgers.py`, and then how much this script has added.
local function report_ledger()
  return {
    ledger.keys, ledger.key_bytes, ledger.body_bytes, ledger.failure_bytes, ledger.limit, ledger.limit_at,
    ledger.bodiless_until > now and ledger.bodies_from or 0, ledger.bodiless_until > now and 1 or 0, grown_bytes,
  }
end
