-- Deletes shards of an expired bucket, unless the layout has changed: a restore may have made the bucket live again.
--
-- KEYS: the catalog's state, then the shards
-- ARGV: the shape of the layout in which the bucket had expired
-- Returns whether they were deleted.

if call('HGET', KEYS[1], 'shape') ~= ARGV[1] then return 0 end
call('UNLINK', unpack(KEYS, 2))
return 1
