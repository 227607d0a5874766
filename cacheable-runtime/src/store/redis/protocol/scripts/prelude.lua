-- Starts every script but flag, info, lookup and survey. ARGV[1] is the script's name and ARGV[2] the channel.
-- No shebang line: with one, a full Redis refuses even DEL. Some servers have Lua 5.4, where `math` takes no
-- string, and a float is no integer: none may reach a command or a reply.
--
-- A lock is MAGIC, then "token owner taken-at-ms failures watched". One that has met a mark also has "until by":
-- when that mark ends, and "own" if the only one was that of the put which made the token, or else "other".
-- A tag's version is MAGIC, then a token.
-- A handover key is MAGIC, then "series count token began " and an entry. It has had `count`
-- handovers. The last is of a load under `token`, which began when the count was `began`.
local MAGIC, VACANT, COOLING = '\193CBL', '-', '~'

-- A key's bytes up to the offset `last`. nil if there is no key, false if it is not ours. Offsets are
-- given as text where they can be, since Redis is slow to format a number.
local function head(key, last)
  local bytes = redis.pcall('GETRANGE', key, '0', last)
  -- For a missing key Redis gives an empty string, and Kvrocks nil.
  if (bytes == '' or not bytes) and redis.call('EXISTS', key) == 0 then return nil end
  -- Any error but a key of another type is raised.
  if type(bytes) == 'table' and not bytes.err:find('WRONGTYPE') then redis.call('GETRANGE', key, 0, 0) end
  return type(bytes) == 'string' and bytes:sub(1, #MAGIC) == MAGIC and bytes
end

-- The same in one command, for a caller to whom a key that is not ours is as good as none.
local function ours(key, last)
  local bytes = redis.pcall('GETRANGE', key, '0', last)
  if type(bytes) == 'table' then return head(key, last) end
  return bytes and bytes:sub(1, #MAGIC) == MAGIC and bytes
end

local function is_foreign(key) return head(key, '3') == false end

-- Redis's clock is read at most once. The stamp makes a token differ when a command is sent twice, so
-- a voided one never comes back.
local now, stamp
local function now_ms()
  if not now then
    local time = redis.call('TIME')
    now, stamp = time[1] * 1000 + math.floor(time[2] / 1000), string.format('%08x%05x', time[1], time[2])
  end
  return now
end

local function new_token(owner) return now_ms() and owner .. stamp end

-- Without bytes, it passes on what `head` gave.
local function parse_lock(bytes)
  if not bytes then return bytes end
  local token, owner, taken, failures, watched, marked_until, marked_by =
    bytes:match('^(%w+) (%S+) (%d+) (%d+) ([01]) ?(%d*) ?(%a*)', #MAGIC + 1)
  if not token then return { token = new_token('damaged'), owner = VACANT, taken = 0, failures = 0 } end
  return { token = token, owner = owner, taken = taken + 0, failures = failures + 0, watched = watched == '1',
    marked_until = tonumber(marked_until), marked_by = marked_by }
end

local function format_lock(lock)
  local words = string.format('%s %s %d %d %d', lock.token, lock.owner, lock.taken, lock.failures, lock.watched and 1 or 0)
  return MAGIC .. words .. (lock.marked_until and string.format(' %d %s', lock.marked_until, lock.marked_by) or '')
end

-- A key of marks outlasts them by this many ms. What is cut short by a mark ends halfway through that, so that
-- its reload finds no mark, and the cut version of a tag is gone before the key that protects it.
local GRACE, HALF_GRACE = 20, 10

-- A tag's trace outlasts its marks by this many ms. It is MAGIC, then the stamp of the last eviction if there was one.
local TRACE = 30000

-- The longest life that the marks under this key allow, or false if there is none.
local function marked_for(key)
  local life = redis.call('PTTL', key)
  return life > GRACE and life - HALF_GRACE
end

local function extend_to(key, ms)
  if redis.call('PTTL', key) < tonumber(ms) then redis.call('PEXPIRE', key, ms) end
end

-- A version that a mark has cut short is never lengthened. Returns the life that it has at least.
local function extend_version(key, marks, ms)
  local life = redis.call('PTTL', key)
  if life >= tonumber(ms) or life >= 0 and life <= redis.call('PTTL', marks) then return life end
  redis.call('PEXPIRE', key, ms)
  return tonumber(ms)
end

-- By the number of the item. A message is one line: "u" for an unlock, "c" for a change, "w" for a mark.
local messages, replies = {}, {}

-- nil if there is no handover key of ours.
local function read_handover(key)
  local bytes = redis.pcall('GETRANGE', key, '0', '255')
  if type(bytes) ~= 'string' then return nil end
  local series, count, token, began, after = bytes:match('^' .. MAGIC .. '(%w+) (%d+) (%S+) (%d+) ()')
  return series and { series = series, count = count, token = token, began = began, entry_at = after - 1 }
end

-- The count in a generation, "series count", if it is of this handover key.
local function count_of(generation, handover)
  return generation:match('^' .. handover.series .. ' (%d+)$')
end

-- Leaves what a load gave for its waiters, if any have asked for that. Returns whether it did.
local function hand_over(key, token, generation, entry)
  local last = read_handover(key)
  if not last then return false end
  local header = string.format('%s %d %s %s ', last.series, last.count + 1, token, count_of(generation, last) or '0')
  return not redis.pcall('SET', key, MAGIC .. header .. entry, 'KEEPTTL').err
end

-- If the server will not publish from here, each line goes back with its item's reply, for the client to deliver.
local function finish()
  if not next(messages) then return replies end
  local lines = {}
  for i = 1, #replies do lines[#lines + 1] = messages[i] end
  if type(redis.pcall('PUBLISH', ARGV[2], table.concat(lines, '\n'))) == 'table' then
    for i, line in pairs(messages) do replies[i] = { 'unsent', line, replies[i] } end
  end
  return replies
end
