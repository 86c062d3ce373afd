-- Reads what a sink takes of Redis's memory.
--
-- KEYS: the queue's, then the catalog's state
-- ARGV: the threshold
-- Returns the fields of a SinkUsage.

local usage = measure(tonumber(ARGV[1]))
local dead_bytes = math.floor(usage.queue * (usage.dead / math.max(1, usage.pending + usage.dead)))
return {
  usage.queue + usage.catalog, usage.pending, usage.queue - dead_bytes, usage.dead, dead_bytes, usage.catalog,
  usage.share, usage.reserved, state.detail_bytes, state.miscounted,
}
