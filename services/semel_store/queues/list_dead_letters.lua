-- Lists a page of dead letters.
--
-- KEYS: the queue's
-- ARGV: the sequence to start after, the most letters and the most bytes to return
-- Returns {letters, whether there are more}.

local limit, byte_room = tonumber(ARGV[2]), tonumber(ARGV[3])
local found = call('ZRANGE', DEAD, '(' .. ARGV[1], '+inf', 'BYSCORE', 'LIMIT', 0, limit + 1, 'WITHSCORES')
local letters = {}
for at = 1, #found, 2 do
  if #letters == limit or byte_room <= 0 then return {letters, 1} end
  local id = found[at]
  local value, progress = call('HGET', MESSAGES, id), call('HGET', PROGRESS, id) or ''
  local published_at, _, envelope = read_message(value)
  push(letters, {id, tonumber(found[at + 1]), published_at, envelope, progress})
  byte_room = byte_room - #value - #progress
end
return {letters, 0}
