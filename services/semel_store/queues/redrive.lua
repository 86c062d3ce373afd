-- Queues dead letters again, under new sequences and with no attempts to their name.
--
-- KEYS: the queue's
-- ARGV: the last sequence to redrive (0 for all so far), the most letters and bytes for a page, then any named ids
-- Returns {how many, how many ids were looked at, the sequence to ask for the next page with or 0}.

local through = ARGV[1] ~= '0' and tonumber(ARGV[1]) or state.sequence
local named = #ARGV > 3
local candidates = named and {unpack(ARGV, 4)} or call('ZRANGE', DEAD, '-inf', through, 'BYSCORE', 'LIMIT', 0, ARGV[2])
local byte_room = tonumber(ARGV[3])

local ids, ordering_keys, looked_at = {}, {}, 0
for _, id in ipairs(candidates) do
  if byte_room <= 0 then break end
  looked_at = looked_at + 1
  if call('ZREM', DEAD, id) == 1 then
    local value = call('HGET', MESSAGES, id)
    local _, ordering_key = decode_message(value)
    push(ids, id)
    push(ordering_keys, ordering_key)
    byte_room = byte_room - #value
  end
end
call_with('HDEL', PROGRESS, ids)
enqueue(ids, ordering_keys)
save_state()
local more = looked_at < #candidates or not named and call('ZCOUNT', DEAD, '-inf', through) > 0
return {#ids, looked_at, more and through or 0}
