-- Takes messages out of the backlog from wherever they are, as many as one script has room for.
--
-- ARGV: first the most messages and the most bytes
-- A `job` has `wants(id)`, for a pending id, and `dispose(id, size)`, which is called while the id is still pending.

-- A wanted message for which this step has no room sleeps this long, so that the next step finds it at once.
local HANDOVER_MS = 1000

local row_room, byte_room = tonumber(ARGV[1]), tonumber(ARGV[2])
local leases, lease_ends = leases_by_id()

local function has_room()
  return row_room > 0 and byte_room > 0
end

local function spend(rows, bytes)
  row_room, byte_room = row_room - rows, byte_room - bytes
end

-- The ordering key of a message in a newer format cannot be read, so `last` is searched for the key whose newest
-- message it is.
local function key_of_last(id)
  local cursor, found = '0', nil
  repeat
    cursor, found = unpack(call('HSCAN', LAST, cursor, 'COUNT', 1000))
    spend(#found / 20, 0)
    for at = 1, #found, 2 do
      if found[at + 1] == id then return found[at] end
    end
  until cursor == '0'
  return ''
end

-- Finishes removing a message that the caller has taken out of its set or list. Wanted messages directly behind it are
-- removed too. The next one with its ordering key then waits behind `ahead` if that is given, and otherwise may be
-- delivered from `not_before` on.
local function take_out(job, id, ahead, not_before)
  local ordering_key
  repeat
    local value = call('HGET', MESSAGES, id)
    ordering_key = select(2, decode_message(value))
    if not ordering_key and call('HEXISTS', SUCCESSORS, id) == 0 then ordering_key = key_of_last(id) end
    spend(1, #value)
    job.dispose(id, #value)
    call('ZREM', PENDING, id)
    call('ZREM', FAILING, id)
    if ordering_key == '' then return end
    local successor = call('HGET', SUCCESSORS, id)
    call('HDEL', SUCCESSORS, id)
    id = successor
  until not (id and has_room() and job.wants(id))

  if ahead and id then
    call('HSET', SUCCESSORS, ahead, id)
  elseif ahead then
    call('HDEL', SUCCESSORS, ahead)
    call('HSET', LAST, ordering_key, ahead)
  elseif not id then
    call('HDEL', LAST, ordering_key)
  elseif job.wants(id) then
    call('ZADD', SLEEPING, math.max(not_before, now + HANDOVER_MS), id)
  elseif not_before > now then
    call('ZADD', SLEEPING, not_before, id)
  else
    call('RPUSH', READY, id)
  end
end

-- Takes the message out if it is leased or asleep, and returns when the lease that this cuts short would have ended.
-- Its replica may be sending it until then, so the next message with its ordering key waits for that time.
local function take_out_active(job, id)
  if leases[id] and call('ZREM', LEASES, leases[id]) == 1 then
    local ends = tonumber(lease_ends[id])
    take_out(job, id, nil, ends)
    return ends
  end
  local due = call('ZSCORE', SLEEPING, id)
  if due then
    call('ZREM', SLEEPING, id)
    -- A message that sleeps without having failed is waiting for such a lease to end, so its successor must wait too.
    take_out(job, id, nil, call('ZSCORE', FAILING, id) and 0 or tonumber(due))
  end
end

-- Takes wanted messages out of the first `count` ready ones. The others keep their order.
local function take_out_front(job, count)
  local front, kept = call('LRANGE', READY, 0, count - 1), {}
  local gone, span = {}, 0
  for n, id in ipairs(front) do
    if not has_room() then break end
    if job.wants(id) then
      take_out(job, id, nil, 0)
      gone[n], span = true, n
    end
  end
  if span == 0 then return end
  for n = span, 1, -1 do
    if not gone[n] then push(kept, front[n]) end
  end
  call('LTRIM', READY, span, -1)
  call_with('LPUSH', READY, kept)
end
