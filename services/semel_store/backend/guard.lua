-- Opens every script in a cluster, where the last of KEYS is one that never exists.
--
-- While a slot migrates, Redis starts a script only if all its keys exist, and then fails any command on a key that
-- the script itself has emptied. Scripts do not roll back, so that would leave half an operation. The missing key
-- makes Redis turn the script away whole, with TRYAGAIN or ASK, until the slot has settled.

table.remove(KEYS)
