-- Posts the bodies in a file in turn, and ends by printing the fields of load.Load.
-- Each body follows a line with its length. The second argument is the type of bodies and replies.
local prepared, sent = {}, 0

function init(args)
  local file = io.open(args[1], "rb")
  for length in file:lines() do
    local headers = { ["Content-Type"] = args[2], Accept = args[2] }
    prepared[#prepared + 1] = wrk.format("POST", nil, headers, file:read(tonumber(length)))
  end
end

function request()
  sent = sent + 1
  return prepared[sent % #prepared + 1]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format("[%d, %d, %f, %f, %f]",
    summary.requests - errors.status,
    errors.status + errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
