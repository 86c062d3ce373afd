-- The first release listed a slot's unfinished claims in the set `semel:unfinished:...`. This moves them to today's set.
local function adopt(old_set)
  if call('TYPE', old_set).ok ~= 'zset' then return end
  local set = 'semel:claims' .. string.sub(old_set, #'semel:unfinished' + 1)
  call('ZUNIONSTORE', set, 2, set, old_set, 'AGGREGATE', 'MAX')
  call('DEL', old_set)
end
