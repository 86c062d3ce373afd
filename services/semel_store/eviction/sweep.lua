-- Visits the finished and unknown records under some of a policy's Redis keys, and acts on those that a filter selects.
--
-- KEYS: the policy's ledger, then idempotency keys and hashes of bodiless ones
-- ARGV: the packed `Sweep` of `sweeping.py`, then for each of those keys where the last step ended, or nothing
-- Returns how many records it acted on, {ends_at, body bytes} of each if it weighs them, for each key where this step
-- ended (empty at the end, or MUST_MIGRATE), and the ledger's report.

local MAX_VISITS, FIELDS_AT_A_TIME = 1000, 200
local sweep, statuses = cmsgpack.unpack(ARGV[1]), {}
for _, status in ipairs(sweep.statuses) do statuses[status] = true end
local visits, acted, weights = 0, 0, {}
local actions = {}

function actions.weigh(key, record)
  local _, body_bytes = cost_of(key, record)
  if body_bytes == 0 or is_failure(record) then return end
  weights[#weights + 1] = {record.ends_at, body_bytes}
  return true
end

local function move_to_bodiless(key, record)
  local generation = formatted[end_of_period(expires_at(record), life_of(record), GENERATIONS_PER_LIFE)]
  local hash, list = of_slot('bodiless', key.name) .. ':' .. generation, of_slot('unfinished', key.name)
  if call('EXISTS', hash) == 0 then
    adopt(list)
    call('SET', list, table.concat({generation, unpack(generations_of(key.name))}, ' '), 'KEEPTTL')
    call('PEXPIREAT', list, formatted[math.max(tonumber(generation), call('PEXPIRETIME', list))])
    tally(tonumber(generation), 0, HASH_BYTES, 0, 0)
  end
  -- Scripts do not roll back, so the key is deleted only once it is safe in the hash.
  local moved = as_bodiless(key.name, hash, bodiless_field(key.name), record.header)
  if call('HSET', hash, moved.field, record.header) == 1 then count(moved, record, 1) end
  call('PEXPIREAT', hash, generation)
  remove(key, record)
end

function actions.evict(key, record)
  local _, body_bytes = cost_of(key, record)
  local had_body = record.tail_bytes > 0
  if body_bytes == 0 or had_body and not is_failure(record) and record.ends_at > sweep.until_ms then return end
  -- A key that is indexed only because of its large response can move too.
  if key.records and call('ZCARD', key.name) > #(marks_of(record.terms)) then
    count(key, record, -1)
    save(key, record, '')
  else
    move_to_bodiless(key, record)
  end
  if had_body then
    ledger.bodiless_until = math.max(ledger.bodiless_until, expires_at(record))
    if not is_failure(record) then ledger.bodies_from = math.max(ledger.bodies_from, record.ends_at + 1) end
  end
  return true
end

function actions.count(_, record)
  return record.ends_at <= sweep.until_ms and (#sweep.statuses == 0 or statuses[record.status] and not record.resolved)
end

function actions.forget(key, record)
  if not actions.count(key, record) then return end
  remove(key, record)
  if record.state ~= DONE then
    local digest = string.gsub(string.sub(key.name, -32), '..', function(hex) return string.char(tonumber(hex, 16)) end)
    call('ZREM', unfinished_entry(key, digest, record))
  end
  return true
end

local function visit(key, record)
  visits = visits + 1
  if not record or expires_at(record) <= now or state_of(record) == RUNNING then return end
  if actions[sweep.action](key, record) then acted = acted + 1 end
end

local function sweep_bodiless(hash, cursor)
  local fields
  cursor, fields = unpack(call('HSCAN', hash, cursor == '' and '0' or cursor, 'COUNT', FIELDS_AT_A_TIME))
  for at = 1, #fields, 2 do
    local key = as_bodiless(nil, hash, fields[at], fields[at + 1])
    visit(key, key.only)
  end
  return cursor == '0' and '' or cursor
end

local function sweep_key(name, cursor)
  local key = open(name)
  if not key then return MUST_MIGRATE end
  if not key.records then
    visit(key, not key.bodiless and key.only)
    return ''
  end
  cursor = cursor == '' and 'c' or cursor
  repeat
    local members = members_between(key, cursor .. '\0', 'd')
    for _, member in ipairs(members) do visit(key, load(key, string.sub(member, -16))) end
    cursor = members[MAX_MATCHES]
  until not cursor or visits >= MAX_VISITS
  return cursor or ''
end

local cursors = {}
for n = 2, #KEYS do
  if visits >= MAX_VISITS then break end
  local step = string.find(KEYS[n], '^semel:bodiless:') and sweep_bodiless or sweep_key
  local ok, cursor = pcall(step, KEYS[n], ARGV[n])
  cursors[n - 1] = ok and cursor or '' -- a record in a newer format is left as it is
end
save_ledger()
return {acted, weights, cursors, report_ledger()}
