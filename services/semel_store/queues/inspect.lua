-- KEYS: the queue's
-- Returns the fields of a QueueStatus.

local oldest, sequence = unpack(call('ZRANGE', PENDING, 0, 0, 'WITHSCORES'))
local lag = oldest and math.max(0, now - decode_message(call('HGET', MESSAGES, oldest))) or 0
local failing = call('ZRANGE', FAILING, 0, 0)[1]
return {
  state.stopped, call('ZCARD', PENDING), state.bytes, call('ZCOUNT', LEASES, now, '+inf'), call('ZCARD', DEAD),
  oldest and sequence - 1 or state.sequence, lag, failing or '', failing and call('HGET', PROGRESS, failing) or '',
}
