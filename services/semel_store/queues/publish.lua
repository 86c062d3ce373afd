-- Enqueues the rows whose ids are new, and remembers those ids in the same step.
--
-- KEYS: the queue's, the catalog's state, then the catalog shards that rows refer to by their place in KEYS
-- ARGV: the catalog's shape (empty if no row is remembered), whether Redis has room, the backlog limit,
--       `needed` as the previous script left it, then for each row its head and its envelope
-- Returns {admissions, sequences, needed}, or nil if the shards were chosen from an outdated shape.

-- id, first_sent_at, the bytes of its publish (first row only), ordering key. The shards to probe follow,
-- the open bucket's first.
local HEAD, PLACE, PLACE_BYTES = '>c16I8I8Bc0', '>I4', 4
local ACCEPTED, DUPLICATE, LATE, BACKLOG_FULL, STORE_FULL = 0, 1, 2, 3, 4
-- A publish finds room for all of its new rows or none. Until its first new row, `needed` is the bytes it has left.
local ADMITTED, REFUSED = 0, -1

local CATALOG = KEYS[12]
local shape, has_room, max_bytes, needed = ARGV[1], ARGV[2] == '1', tonumber(ARGV[3]), tonumber(ARGV[4])

local watermark = 0
if shape ~= '' then
  local catalog = call('HMGET', CATALOG, 'shape', 'watermark', 'room')
  if catalog[1] ~= shape or tonumber(catalog[3]) <= 0 then return nil end
  watermark = tonumber(catalog[2])
end

local function remembered(id, head, probes_at)
  for at = probes_at, #head, PLACE_BYTES do
    if call('HEXISTS', KEYS[struct.unpack(PLACE, head, at)], id) == 1 then return true end
  end
end

local rows, all_ids = {}, {}
for n = 1, (#ARGV - 4) / 2 do
  rows[n] = {struct.unpack(HEAD, ARGV[2 * n + 3])}
  all_ids[n] = rows[n][1]
end
local pending, dead = call_with('ZMSCORE', PENDING, all_ids), call_with('ZMSCORE', DEAD, all_ids)

local admissions, sequences, sequence_of = {}, {}, {}
local ids, ordering_keys, messages, to_remember = {}, {}, {}, {}
for n, row in ipairs(rows) do
  local id, first_sent_at, publish_bytes, ordering_key, probes_at = unpack(row)
  local head, envelope = ARGV[2 * n + 3], ARGV[2 * n + 4]
  local size, remember = HEADER_BYTES + #ordering_key + #envelope, probes_at <= #head
  local sequence, admission = sequence_of[id] or pending[n] or dead[n], nil
  if publish_bytes > 0 then needed = publish_bytes end
  if sequence or remembered(id, head, probes_at) then
    admission = DUPLICATE
  elseif remember and first_sent_at > 0 and first_sent_at < watermark then
    admission = LATE
  else
    if needed > 0 then needed = has_room and state.bytes + needed <= max_bytes and ADMITTED or REFUSED end
    admission = needed == ADMITTED and ACCEPTED or has_room and BACKLOG_FULL or STORE_FULL
  end
  if admission == ACCEPTED then
    push(ids, id)
    push(ordering_keys, ordering_key)
    push(messages, id, encode_message(ordering_key, envelope))
    if remember then push(to_remember, KEYS[struct.unpack(PLACE, head, probes_at)], id) end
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
for at = 1, #to_remember, 2 do call('HSET', to_remember[at], to_remember[at + 1], '') end
if #to_remember > 0 then call('HINCRBY', CATALOG, 'room', -#to_remember / 2) end
return {admissions, sequences, needed}
