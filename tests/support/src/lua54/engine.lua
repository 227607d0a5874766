-- Runs scripts as a server with Lua 5.4 does. Each comes on stdin as an EVAL. What goes to stdout is "+call" and a
-- command, whose reply then comes, or "+reply" and the script's own. Servers differ in what they make of a float, so here it is an error.
unpack = table.unpack

local function read()
  local line = io.read('l') or os.exit(0)
  local kind, rest = line:sub(1, 1), line:sub(2, -2)
  if kind == '+' then return { ok = rest } end
  if kind == '-' then return { err = rest } end
  local number = tonumber(rest)
  if kind == ':' then return number end
  if number < 0 then return false end
  if kind == '$' then return io.read(number + 2):sub(1, -3) end
  local list = {}
  for i = 1, number do list[i] = read() end
  return list
end

local function encode(value)
  assert(math.type(value) ~= 'float', 'a float in a reply')
  if not value then return '$-1\r\n' end
  if value == true then return ':1\r\n' end
  if type(value) == 'number' then return ':' .. value .. '\r\n' end
  if type(value) == 'string' then return '$' .. #value .. '\r\n' .. value .. '\r\n' end
  if value.ok or value.err then return (value.ok and '+' or '-') .. (value.ok or value.err) .. '\r\n' end
  local parts = {}
  for i, element in ipairs(value) do parts[i] = encode(element) end
  return '*' .. #parts .. '\r\n' .. table.concat(parts)
end

local function send(kind, encoded)
  io.write('+', kind, '\r\n', encoded)
  io.flush()
end

redis = {}

function redis.pcall(...)
  local words = { ... }
  for i, word in ipairs(words) do
    assert(math.type(word) ~= 'float', 'a float in a command')
    words[i] = tostring(word)
  end
  send('call', encode(words))
  return read()
end

function redis.call(...)
  local reply = redis.pcall(...)
  if type(reply) == 'table' and reply.err then error(reply) end
  return reply
end

local compiled = {}
while true do
  local words = read()
  local source, keys = words[2], tonumber(words[3])
  KEYS, ARGV = { unpack(words, 4, 3 + keys) }, { unpack(words, 4 + keys) }
  local has_run, reply = pcall(function()
    compiled[source] = compiled[source] or assert(load(source, 'script'))
    return encode(compiled[source]())
  end)
  send('reply', has_run and reply or encode(type(reply) == 'table' and reply or { err = 'ERR ' .. reply }))
end
