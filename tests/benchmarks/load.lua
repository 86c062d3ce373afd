-- The wrk script. Arguments: a file with one raw request, the text in it that stands for its key, the prefix of
-- the keys, how many keys to cycle through, and a text that every answer must hold.
local pieces, prefix, key_count, expected = {}, nil, nil, nil
local threads = {}
sent, wrong, first_wrong = 0, 0, ""  -- global, so that done() can read them

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  local template, placeholder = assert(io.open(args[1], "rb")):read("*a"), args[2]
  prefix, key_count, expected = args[3], tonumber(args[4]), args[5]
  for piece in (template .. placeholder):gmatch("(.-)" .. placeholder) do
    table.insert(pieces, piece)
  end
end

function request()
  sent = sent + 1
  return table.concat(pieces, string.format("%s%012d", prefix, sent % key_count))
end

function response(status, _, body)
  if status < 200 or status > 299 or not body:find(expected, 1, true) then
    wrong = wrong + 1
    if wrong == 1 then first_wrong = status .. " " .. body:sub(1, 500) end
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
