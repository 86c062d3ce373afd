-- Reads a catalog's layout, with the time.
--
-- KEYS: the catalog's state, a hash of
--   layout     the buckets, as JSON
--   shape      the layout's token, which a publish must know
--   watermark  a copy of the layout's watermark, which a publish can read cheaply
--   room       how many more ids the open bucket takes
-- Returns {now, layout, room}.

return {now, unpack(call('HMGET', KEYS[1], 'layout', 'room'))}
