-- Prepares some of a policy's slots for keys that give up their bodies, by making the first release fail on them.
--
-- KEYS: each slot's list of generations (see `key.lua`)
-- ARGV: for how long, at least

for n = 1, #KEYS do
  adopt(KEYS[n])
  call('SET', KEYS[n], '', 'NX', 'PX', ARGV[1])
  call('PEXPIRE', KEYS[n], ARGV[1], 'GT')
end
