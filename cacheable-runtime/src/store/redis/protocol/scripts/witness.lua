-- cacheable: witness
-- KEYS: per item, an entry or a tag, its marks, and a tag's trace. ARGV: owner, lease; then per item how many keys it has,
-- and the least life of its witness.
-- Each reply has the witness, its life, and for how many microseconds a tag has had no eviction and no mark.
local owner, lease = ARGV[3], tonumber(ARGV[4])
local STAND_IN = MAGIC .. '\0'

local function new_stand_in()
  local function byte(digits) return string.char(tonumber(digits, 16)) end
  return STAND_IN .. new_token('000'):gsub('..', byte)
end

-- Returns its bytes and its life.
local function witness(key, marks, is_tag, life)
  local bytes, marked = head(key, is_tag and '255' or '12'), marked_for(marks)
  local most = marked and math.min(marked, lease) or math.huge
  if bytes == nil then
    bytes, life = is_tag and MAGIC .. new_token(owner) or new_stand_in(), math.min(most, tonumber(life))
    -- Under a mark it cannot be lengthened, so it gets all that it may have.
    if is_tag and marked then life = most end
    redis.call('SET', key, bytes, 'PX', string.format('%.0f', life))
  elseif bytes and (is_tag or bytes:sub(1, #STAND_IN) == STAND_IN) then
    life = extend_version(key, marks, life)
  elseif bytes then
    -- A real entry keeps its life, which after a put is long although the key is marked.
    life = math.min(most, redis.call('PTTL', key))
  end
  return bytes, life
end

-- Since the stamp with which these bytes end. nil if they have none.
local function micros_since(bytes)
  local seconds, micros = bytes:match('(%x%x%x%x%x%x%x%x)(%x%x%x%x%x)$')
  if not seconds or not now_ms() then return nil end
  return (tonumber(stamp:sub(1, 8), 16) - tonumber(seconds, 16)) * 1000000 + tonumber(stamp:sub(9), 16) - tonumber(micros, 16)
end

-- A version shows that its tag was left alone for as long as it has existed. Without a trace, so was any tag for TRACE.
local function history(version, key)
  local age, trace = math.max(micros_since(version) or 0, 0), head(key, '255')
  local unevicted, unmarked = TRACE * 1000, TRACE * 1000
  if trace ~= nil then
    unevicted = trace and math.min(unevicted, micros_since(trace) or unevicted) or 0
    unmarked = (TRACE - redis.call('PTTL', key)) * 1000
  end
  return math.max(age, unevicted), math.max(age, unmarked)
end

local at = 1
for i = 1, (#ARGV - 4) / 2 do
  local keys, least = unpack(ARGV, 2 * i + 3, 2 * i + 4)
  local is_tag, unevicted, unmarked = keys == '3', 0, 0
  local bytes, life = witness(KEYS[at], KEYS[at + 1], is_tag, least)
  if bytes and is_tag then unevicted, unmarked = history(bytes, KEYS[at + 2]) end
  replies[i], at = bytes and { bytes, life, unevicted, unmarked }, at + keys
end
return finish()
