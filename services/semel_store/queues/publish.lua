-- Enqueues the rows whose ids are new, and remembers those ids in the same step.
--
-- KEYS: the queue's, then if any row is to be remembered the catalog's state and shards
-- ARGV: whether Redis has room, the backlog limit, `needed` as the previous script left it,
--       three packed lists (each row's first_sent_at, the length of its ordering key, and for the first row of a
--       publish the bytes of all its rows), all the ids joined, all the ordering keys joined, each envelope,
--       then if any row is to be remembered the catalog's plan
-- Returns packed admissions, sequences and `needed`, or nil if the plan is outdated.

local ACCEPTED, DUPLICATE, LATE, BACKLOG_FULL, STORE_FULL = 0, 1, 2, 3, 4
-- A publish is admitted with all of its new rows or with none. Until its first new row, `needed` is the size of its
-- remaining rows. From then on it is one of these two values.
local ADMITTED, REFUSED = 0, -1

local CATALOG, ID_BYTES, BEFORE_ENVELOPES = KEYS[12], 16, 6
local arguments, cut = ARGV, string.sub -- Locals are faster than globals, which Lua looks up at each use.
local has_room, max_bytes, needed = ARGV[1] == '1', tonumber(ARGV[2]), tonumber(ARGV[3])
local first_sent_at, key_lengths, publish_bytes = cmsgpack.unpack(ARGV[4])
local count = #first_sent_at
local all_ids = {}
for n = 1, count do all_ids[n] = cut(arguments[5], (n - 1) * ID_BYTES + 1, n * ID_BYTES) end

local watermark, known, open_shards = 0, {}, {}
if CATALOG then
  watermark, known, open_shards = look_up(CATALOG, ARGV[#ARGV], all_ids)
  if not watermark then return nil end
end
local pending = call_with('ZMSCORE', PENDING, all_ids)
local dead = call('EXISTS', DEAD) == 1 and call_with('ZMSCORE', DEAD, all_ids) or {}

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
  if publish_bytes[n] > 0 then needed = publish_bytes[n] end
  if sequence or known[id] then
    admission, sequence = DUPLICATE, tonumber(sequence)
  elseif open_shards[n] and first_sent_at[n] > 0 and first_sent_at[n] < watermark then
    admission = LATE
  else
    if needed > 0 then needed = has_room and state.bytes + needed <= max_bytes and ADMITTED or REFUSED end
    admission = needed == ADMITTED and ACCEPTED or has_room and BACKLOG_FULL or STORE_FULL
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
    needed = needed - size
  end
  admissions[n], sequences[n] = admission, sequence or 0
end

call_with('HSET', MESSAGES, messages)
enqueue(ids, ordering_keys)
save_counts()
-- A script that fails does not roll back, so the ids are remembered last. If an id were remembered without its message,
-- the producer's retry would be dropped as a duplicate.
remember(CATALOG, to_remember, all_ids, open_shards)
return cmsgpack.pack({admissions, sequences, needed})
