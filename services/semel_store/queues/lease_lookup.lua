-- Finds where a message is. Deliveries keep no index for this: they would pay for it, and only people ask.

-- Each leased id's lease and when it runs out. A replica holds no more than 1,000, which bounds this.
local function leases_by_id()
  local found, leases, ends = call('ZRANGE', LEASES, 0, -1, 'WITHSCORES'), {}, {}
  for at = 1, #found, 2 do
    local id = string.sub(found[at], 1, 16)
    leases[id], ends[id] = found[at], found[at + 1]
  end
  return leases, ends
end
