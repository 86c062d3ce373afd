-- KEYS: some of the first release's sets of unfinished claims

for _, old_set in ipairs(KEYS) do adopt(old_set) end
