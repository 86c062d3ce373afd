-- Replaces a catalog's layout, unless another replica has done so since it was read.
--
-- KEYS: the catalog's state
-- ARGV: the layout as read, the new layout, its shape and watermark, and the room in a newly opened bucket if any
-- Returns whether it was replaced.

if (call('HGET', KEYS[1], 'layout') or '') ~= ARGV[1] then return 0 end
call('HSET', KEYS[1], 'layout', ARGV[2], 'shape', ARGV[3], 'watermark', ARGV[4])
if ARGV[5] then call('HSET', KEYS[1], 'room', ARGV[5]) end
return 1
