-- Opens every script: `now` is Redis's time in milliseconds, the only clock that stored data goes by.

local call = redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
