-- Deletes the state of a catalog that has no shards, unless it has changed or taken an id since it was read.
--
-- KEYS: the catalog's state
-- ARGV: the layout and the room, as read

local layout, room = unpack(call('HMGET', KEYS[1], 'layout', 'room'))
if layout == ARGV[1] and room == ARGV[2] then call('DEL', KEYS[1]) end
