-- What every script that stores something needs in order to keep a resource within its share of Redis.

local MULTIPLE = 4 -- as in `backend/memory.py`

-- The most that a resource which holds `own` bytes may hold. Each byte that it takes also lowers the threshold.
local function share_of(own, threshold, limit)
  local dynamic = own + math.floor((threshold - own) / (1 + MULTIPLE))
  return limit > 0 and math.min(dynamic, limit) or dynamic
end

-- The memory that a string of this length takes, with its header, in the size classes of Redis's allocator.
local function string_bytes(length)
  local size = length + (length < 256 and 4 or length < 65536 and 6 or 10)
  local step = 16
  if size > 128 then
    local _, bits = math.frexp(size - 1)
    step = 2 ^ (bits - 3)
  end
  return size + -size % step
end
