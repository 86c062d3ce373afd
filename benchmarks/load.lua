-- The wrk script. Arguments: a file of raw requests, with NULs between them, which are sent in turn; the text in them
-- that stands for the key; the prefix of the keys; how many keys to cycle through; a text that every answer must
-- hold; and the number of answers after which to stop early.
local ffi = require("ffi")
ffi.cdef("int getpid(void); int kill(int, int);")
local SIGINT = 2

local templates, prefix, key_count, expected, answers_left = {}, nil, nil, nil, nil
local threads = {}
sent, wrong, first_wrong = 0, 0, ""  -- global, so that done() can read them

function setup(thread)
  table.insert(threads, thread)
end

local function split(text, separator)
  local pieces, from = {}, 1
  while true do
    local first, last = text:find(separator, from, true)
    table.insert(pieces, text:sub(from, (first or 0) - 1))
    if not first then return pieces end
    from = last + 1
  end
end

function init(args)
  prefix, key_count, expected, answers_left = args[3], tonumber(args[4]), args[5], tonumber(args[6])
  for _, template in ipairs(split(assert(io.open(args[1], "rb")):read("*a"), "\0")) do
    table.insert(templates, split(template, args[2]))
  end
end

function request()
  sent = sent + 1
  local number = sent % key_count
  return table.concat(templates[number % #templates + 1], string.format("%s%012d", prefix, number))
end

function response(status, _, body)
  if status < 200 or status > 299 or not body:find(expected, 1, true) then
    wrong = wrong + 1
    if wrong == 1 then first_wrong = status .. " " .. body:sub(1, 500) end
  end
  answers_left = answers_left - 1
  if answers_left == 0 then
    wrk.thread:stop()
    ffi.C.kill(ffi.C.getpid(), SIGINT)  -- or wrk's main thread would sleep out the whole duration
  end
end

function done(summary, latency)
  local thread, errors = threads[1], summary.errors
  io.write(string.format(
    'RESULT {"sent":%d,"answered":%d,"wrong":%d,"broken":%d,"seconds":%f,"p50":%f,"p99":%f}\n%s',
    thread:get("sent"), summary.requests, thread:get("wrong"),
    errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6, latency:percentile(50) / 1e6, latency:percentile(99) / 1e6, thread:get("first_wrong")))
end
