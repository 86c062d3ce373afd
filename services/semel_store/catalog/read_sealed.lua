-- Reads some shards of a sealed bucket. The seal is checked in the same step, because expiry, a failover or a restore
-- can remove ids between any two steps, and a filter that lacks an id would let its duplicate in.
--
-- KEYS: the catalog's state, then the shards
-- ARGV: the bucket's number and seal
-- Returns the ids of each shard, or nil if the layout has no such seal.

local layout = call('HGET', KEYS[1], 'layout')
if not layout then return nil end
for _, bucket in ipairs(cjson.decode(layout).buckets) do
  if bucket.number == tonumber(ARGV[1]) and bucket.seal == ARGV[2] then
    local ids = {}
    for at = 2, #KEYS do ids[at - 1] = call('HKEYS', KEYS[at]) end
    return ids
  end
end
return nil
