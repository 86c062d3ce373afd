-- Enqueues the rows whose ids are new, and remembers those ids in the same step.
--
-- KEYS: the queue's, then if any row is to be remembered the catalog's state and shards
-- ARGV: whether Redis has room, the backlog limit, `needed` as the previous script left it,
--       two packed lists (each row's first_sent_at, and for the first row of a publish the bytes of all its rows),
--       all the ids, all the ordering keys, all the envelopes, then if any row is to be remembered the catalog's plan
-- Returns {admissions, sequences, needed}, or nil if the plan is outdated.

local ACCEPTED, DUPLICATE, LATE, BACKLOG_FULL, STORE_FULL = 0, 1, 2, 3, 4
-- A publish finds room for all of its new rows or none. Until its first new row, `needed` is the bytes it has left.
local ADMITTED, REFUSED = 0, -1

local CATALOG = KEYS[12]
local has_room, max_bytes, needed = ARGV[1] == '1', tonumber(ARGV[2]), tonumber(ARGV[3])
local first_sent_at, publish_bytes = cmsgpack.unpack(ARGV[4])
local count = #first_sent_at
local all_ids = {unpack(ARGV, 5, 4 + count)}

local watermark, known, homes = 0, {}, {}
if CATALOG then
  watermark, known, homes = look_up(CATALOG, ARGV[#ARGV], all_ids)
  if not watermark then return nil end
end
local pending, dead = call_with('ZMSCORE', PENDING, all_ids), call_with('ZMSCORE', DEAD, all_ids)

local admissions, sequences, sequence_of = {}, {}, {}
local ids, ordering_keys, messages, to_remember = {}, {}, {}, {}
for n = 1, count do
  local id, ordering_key, envelope = all_ids[n], ARGV[4 + count + n], ARGV[4 + 2 * count + n]
  local size = HEADER_BYTES + #ordering_key + #envelope
  local sequence, admission = sequence_of[id] or pending[n] or dead[n], nil
  if publish_bytes[n] > 0 then needed = publish_bytes[n] end
  if sequence or known[id] then
    admission = DUPLICATE
  elseif homes[n] and first_sent_at[n] > 0 and first_sent_at[n] < watermark then
    admission = LATE
  else
    if needed > 0 then needed = has_room and state.bytes + needed <= max_bytes and ADMITTED or REFUSED end
    admission = needed == ADMITTED and ACCEPTED or has_room and BACKLOG_FULL or STORE_FULL
  end
  if admission == ACCEPTED then
    push(ids, id)
    push(ordering_keys, ordering_key)
    push(messages, id, encode_message(ordering_key, envelope))
    if homes[n] then push(to_remember, n) end
    sequence = state.sequence + #ids
    sequence_of[id] = sequence
    state.bytes = state.bytes + size
  elseif needed > 0 then
    needed = needed - size
  end
  admissions[n], sequences[n] = admission, tonumber(sequence) or 0
end

call_with('HSET', MESSAGES, messages)
enqueue(ids, ordering_keys)
save_state()
-- Scripts do not roll back, so ids go last: one without its message would make the retry a duplicate of nothing.
remember(CATALOG, to_remember, all_ids, homes)
return {admissions, sequences, needed}
