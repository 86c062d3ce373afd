-- Frees or resolves one record, if it is still the one that was shown. Only an unknown outcome can be resolved, and
-- only that or a failure can be freed.
--
-- KEYS: the policy's ledger, and the key, which has been migrated
-- ARGV: the key's digest, the caller, the handle, a receipt (the digest of this operation), and to resolve, the status
--       and the response
-- Returns a Settlement.

local CHANGED, REPEATED, GONE, STILL_RUNNING, FINISHED = 0, 1, 2, 3, 4
local key = open(KEYS[2])
local digest, caller, handle, receipt, status, response = unpack(ARGV)

if not key then return GONE end
if is_buried(key, receipt) then return REPEATED end
local record = find_record(key, caller, function(found) return handle_of(found) == handle end)
if not record then return GONE end
if state_of(record) == RUNNING then return STILL_RUNNING end
if record.state == DONE and (status or not is_failure(record)) then return FINISHED end

if record.state ~= DONE then call('ZREM', unfinished_entry(key, digest, record)) end
remove(key, record)
bury(key, record.owner)
bury(key, receipt)
if status then
  -- It gets another owner, so that the old one learns that its late answer was not stored.
  record.state, record.resolved, record.status, record.ends_at, record.owner = DONE, true, tonumber(status), now, receipt
  save(key, record, response)
end
save_ledger()
return CHANGED
