-- How the records of one idempotency key are kept.
--
-- Nearly every key has one record, and is a plain string that holds it. A key that gains a second record or a tombstone
-- becomes *indexed*, so that any number of callers can use it at a bounded cost for each. It is then a sorted set of:
--
--   mark .. identity .. owner   for each of a record's marks (see `marks_of`)
--   't' .. owner .. moment      a tombstone, which refuses a stalled copy of a claim that was released
--
-- and the records are in the hash `semel:records:...`, as 'h' .. owner for the header and 'b' .. owner for the rest.
-- The first release kept a hash under the key's name. Its store fails on both of these types, so it never misses a
-- record. Scripts leave such a hash to `migrate.lua`.

local TOMBSTONE_MS = 15 * 60 * 1000 -- as long as TCP keeps trying to deliver a stalled claim
local MAX_MATCHES = 32 -- in one range of the index
local PRUNE_MEMBERS = 8 -- more than any operation adds, so that the index stays bounded
local MIGRATING = 'migrating' -- a member for as long as records of the first release remain to be moved
local MUST_MIGRATE = -2 -- a script's answer for such a key
local PAST_ALL = string.rep('\255', 33) -- sorts after whatever follows a mark

-- Formatting a number is slow in Redis, and the records of a batch mostly expire together.
local formatted = setmetatable({}, {__index = function(known, number)
  known[number] = string.format('%d', number)
  return known[number]
end})

local function companion(kind, name)
  return 'semel:' .. kind .. string.sub(name, #'semel:key' + 1)
end

local function as_indexed(name)
  return {name = name, records = companion('records', name)}
end

-- Returns nothing for a key that must be migrated first.
local function open(name)
  local value = redis.pcall('GET', name)
  if not value then return {name = name} end
  if type(value) == 'string' then
    local record = decode(value)
    return expires_at(record) > now and {name = name, only = record, value = value} or {name = name}
  end
  if call('TYPE', name).ok ~= 'hash' and not call('ZSCORE', name, MIGRATING) then return as_indexed(name) end
end

-- The marks under which a record is indexed, and those under which a claim with these terms looks for records.
-- They find every record that `decisions.py` could let stand in the claim's way.
local function marks_of(terms)
  local caller, request, identity, steady = struct.unpack(TERMS, terms)
  local own, same = 'c' .. caller, 'r' .. request
  if identity == ONCE then return {own}, {own}, identity end
  -- The first release took no steady digest, so its records and today's are suspect to one another.
  if steady == NO_DIGEST then return {own, same, '1'}, {own, same, '2'}, identity end
  return {own, same, 's' .. steady, '2'}, {own, same, 's' .. steady, '1'}, identity
end

local function remove(key, record)
  if not key.records then
    key.only = nil
    return call('DEL', key.name)
  end
  local marks, _, identity = marks_of(record.terms)
  for _, mark in ipairs(marks) do call('ZREM', key.name, mark .. identity .. record.owner) end
  call('HDEL', key.records, 'h' .. record.owner, 'b' .. record.owner)
end

local function load_indexed(key, owner)
  local header = call('HGET', key.records, 'h' .. owner)
  return header and decode(header)
end

local function load(key, owner)
  local record = key.records and load_indexed(key, owner) or key.only
  return record and record.owner == owner and expires_at(record) > now and record
end

local function tail_of(key, record)
  if key.records then return call('HGET', key.records, 'b' .. record.owner) end
  return string.sub(key.value, HEADER_BYTES + 1)
end

-- An indexed key lives as long as its last record, so what has expired before that is removed by hand.
-- Returns the member's record if that is live.
local function prune(key, member)
  if string.sub(member, 1, 1) == 't' then
    if struct.unpack('>I6', member, 18) <= now then call('ZREM', key.name, member) end
  elseif member ~= MIGRATING then
    local record = load_indexed(key, string.sub(member, -16))
    if record and expires_at(record) > now then return record end
    if record then remove(key, record) end
    call('ZREM', key.name, member)
  end
end

local function keep_until(key, moment)
  for _, member in ipairs(call('ZRANDMEMBER', key.name, PRUNE_MEMBERS)) do prune(key, member) end
  local expiry = formatted[math.max(moment, call('PEXPIRETIME', key.name))]
  call('PEXPIREAT', key.name, expiry)
  call('PEXPIREAT', key.records, expiry)
end

local function add_indexed(key, record, tail)
  local marks, _, identity = marks_of(record.terms)
  for _, mark in ipairs(marks) do call('ZADD', key.name, 0, mark .. identity .. record.owner) end
  call('HSET', key.records, 'h' .. record.owner, encode(record), 'b' .. record.owner, tail)
  keep_until(key, expires_at(record))
end

local function make_indexed(key)
  if key.records then return end
  local only, tail = key.only, key.only and tail_of(key)
  key.records, key.only = as_indexed(key.name).records, nil
  call('DEL', key.name, key.records)
  if only then add_indexed(key, only, tail) end
end

-- Adds a record, or replaces the one of the same owner.
local function save(key, record, tail)
  if key.only and key.only.owner ~= record.owner then make_indexed(key) end
  if key.records then return add_indexed(key, record, tail) end
  key.only, key.value = record, encode(record) .. tail
  call('SET', key.name, key.value, 'PXAT', formatted[expires_at(record)])
end

local function bury(key, owner)
  make_indexed(key)
  call('ZADD', key.name, 0, 't' .. owner .. struct.pack('>I6', now + TOMBSTONE_MS))
  keep_until(key, now + TOMBSTONE_MS)
end

local function members_between(key, from, to)
  return call('ZRANGE', key.name, '[' .. from, '(' .. to, 'BYLEX', 'LIMIT', 0, MAX_MATCHES)
end

local function is_buried(key, owner)
  return key.records and members_between(key, 't' .. owner, 't' .. owner .. PAST_ALL)[1]
end
