-- Looks ids up in a catalog and remembers them, by a plan from `lookup_plan.py`. A row is an index into the list of
-- ids.

-- Returns the watermark, the set of known ids, and the open bucket's shard for each row that takes part.
-- Returns nil if the plan was made from an outdated shape, or the open bucket is full.
local function look_up(catalog, plan, ids)
  local shape, rows, key_indexes = cmsgpack.unpack(plan)
  local stored = call('HMGET', catalog, 'shape', 'watermark', 'room')
  if stored[1] ~= shape or tonumber(stored[3]) <= 0 then return nil end
  local keys, known, open_shards = KEYS, {}, {}
  for at = 1, #rows do
    local row, shard = rows[at], keys[key_indexes[at]]
    if not open_shards[row] then open_shards[row] = shard end -- The plan lists the open bucket first.
    if call('HEXISTS', shard, ids[row]) == 1 then known[ids[row]] = true end
  end
  return tonumber(stored[2]), known, open_shards
end

local function remember(catalog, rows, ids, open_shards)
  for at = 1, #rows do
    local row = rows[at]
    call('HSET', open_shards[row], ids[row], '')
  end
  if #rows > 0 then call('HINCRBY', catalog, 'room', -#rows) end
end
