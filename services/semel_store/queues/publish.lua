-- Enqueues the rows whose ids are new, and remembers those ids in the same step.
--
-- KEYS: the queue's, the catalog's state, then if any row is to be remembered the catalog's shards
-- ARGV: the packed terms (the threshold, whether Redis is critically full, and the backlog limit),
--       `needed` and `rows_needed` as the previous script left them, four packed lists (each row's first_sent_at, the
--       length of its ordering key, and for the first row of a publish the bytes and the number of all its rows),
--       all the ids joined, all the ordering keys joined, each envelope,
--       then if any row is to be remembered the catalog's plan
-- Returns the packed fields of a `_Reply`, or nil if the plan is outdated.

local ACCEPTED, DUPLICATE, LATE, BACKLOG_FULL, STORE_FULL = 0, 1, 2, 3, 4
-- A publish is admitted with all of its new rows or with none. Until its first new row, `needed` is the size of its
-- remaining rows. From then on it is the negative of the publish's admission.

local ID_BYTES, BEFORE_ENVELOPES = 16, 6
local arguments, cut = ARGV, string.sub -- Locals are faster than globals, which Lua looks up at each use.
local threshold, is_critical, max_bytes = unpack(cmsgpack.unpack(ARGV[1]))
local needed, rows_needed = tonumber(ARGV[2]), tonumber(ARGV[3])
local first_sent_at, key_lengths, publish_bytes, publish_rows = cmsgpack.unpack(ARGV[4])
local count = #first_sent_at
local all_ids = {}
for n = 1, count do all_ids[n] = cut(arguments[5], (n - 1) * ID_BYTES + 1, n * ID_BYTES) end

local watermark, known, open_shards = 0, {}, {}
if #KEYS > 12 then
  watermark, known, open_shards = look_up(CATALOG, ARGV[#ARGV], all_ids)
  if not watermark then return nil end
end
local pending = call_with('ZMSCORE', PENDING, all_ids)
local dead = call('EXISTS', DEAD) == 1 and call_with('ZMSCORE', DEAD, all_ids) or {}

local usage, spare = {reserved = 0, taken = 0, share = UNLIMITED}, UNLIMITED
if threshold < UNLIMITED then
  usage = measure(threshold)
  -- Details give way to new messages. The trimmer removes them soon, which only a critical Redis cannot wait for.
  spare = usage.share - usage.taken + (is_critical and 0 or state.detail_bytes)
end

local function admit(rows, bytes)
  local cost = cost_of_new(rows, bytes)
  if cost > spare then return STORE_FULL end
  if state.bytes + bytes > max_bytes then return BACKLOG_FULL end
  spare = spare - cost
  return ACCEPTED
end

local bytes_before = state.bytes
local admissions, sequences, sequence_of = {}, {}, {}
local ids, ordering_keys, messages, to_remember = {}, {}, {}, {}
local accepted, remembered, key_end = 0, 0, 0
for n = 1, count do
  local id, ordering_key, envelope = all_ids[n], '', arguments[BEFORE_ENVELOPES + n]
  if key_lengths[n] > 0 then
    ordering_key, key_end = cut(arguments[6], key_end + 1, key_end + key_lengths[n]), key_end + key_lengths[n]
  end
  local size = HEADER_BYTES + #ordering_key + #envelope
  local sequence, admission = sequence_of[id] or pending[n] or dead[n], nil
  if publish_bytes[n] > 0 then needed, rows_needed = publish_bytes[n], publish_rows[n] end
  if sequence or known[id] then
    admission, sequence = DUPLICATE, tonumber(sequence)
  elseif open_shards[n] and first_sent_at[n] > 0 and first_sent_at[n] < watermark then
    admission = LATE
  else
    if needed > 0 then needed = 0 - admit(rows_needed, needed) end
    admission = 0 - needed
  end
  if admission == ACCEPTED then
    accepted = accepted + 1
    ids[accepted], ordering_keys[accepted] = id, ordering_key
    messages[2 * accepted - 1], messages[2 * accepted] = id, encode_message(ordering_key, envelope)
    if open_shards[n] then remembered, to_remember[remembered + 1] = remembered + 1, n end
    sequence = state.sequence + accepted
    sequence_of[id] = sequence
    count_message(size, 1)
  elseif needed > 0 then
    needed, rows_needed = needed - size, rows_needed - 1
  end
  admissions[n], sequences[n] = admission, sequence or 0
end

call_with('HSET', MESSAGES, messages)
enqueue(ids, ordering_keys)
save_counts()
-- A script that fails does not roll back, so the ids are remembered last. If an id were remembered without its message,
-- the producer's retry would be dropped as a duplicate.
remember(CATALOG, to_remember, all_ids, open_shards)
local cost, reserved = cost_of_new(accepted, state.bytes - bytes_before), accepted * FAILURE_BYTES
return cmsgpack.pack({
  admissions, sequences, needed, rows_needed, cost - reserved, threshold < UNLIMITED and usage.reserved + reserved or 0,
  state.detail_bytes > 0 and usage.taken + cost > HIGH_WATER * usage.share,
})
