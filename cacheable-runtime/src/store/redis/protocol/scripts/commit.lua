-- cacheable: commit
-- KEYS: entry, lock and handover, per item; for a put, its marks in place of the handover. ARGV: "load", "refresh" or
-- "put", and the lease; then per item the token, generation, bytes, life, and the Unix time by which it must end, if any.
-- The reply for an entry that a mark has cut short is its life.
local writer, lease = ARGV[3], tonumber(ARGV[4])
local replaces = writer ~= 'load'

-- A full Redis refuses this, and the lock must still go.
local function store(entry, bytes, life)
  local reply = redis.pcall('SET', entry, bytes, 'NX', 'PX', life)
  if reply then return reply.err or 'stored' end
  if is_foreign(entry) then return 'foreign' end
  return redis.pcall('SET', entry, bytes, 'PX', life).err or 'stored'
end

-- Quicker than `parse_lock`, as it makes no new string.
local function has_token(lock, token)
  local first, last = lock:find(token, #MAGIC + 1, true)
  return first == #MAGIC + 1 and lock:sub(last + 1, last + 1) == ' '
end

-- The most life that an entry may have under this lock, or false for any. It ends with the mark, unless the load
-- has outlasted that.
local function most_life(lock)
  if not lock.marked_until or writer == 'put' and lock.marked_by == 'own' then return false end
  local left = lock.marked_until - now_ms()
  return left > 0 and math.min(left, lease) or lease
end

-- All locks are read in one command and deleted in one, since a command costs more than its keys.
-- Two items may be for one key, and the second must find its lock gone.
local keys, is_gone, to_delete = {}, {}, {}
for i = 1, #KEYS / 3 do keys[i] = KEYS[3 * i - 1] end
local locks = redis.call('MGET', unpack(keys))

for i, key in ipairs(keys) do
  local entry, beside = KEYS[3 * i - 2], KEYS[3 * i]
  local token, generation, bytes, life, ends_by = unpack(ARGV, 5 * i, 5 * i + 4)
  local stored_lock = not is_gone[key] and locks[i] or ''
  local is_lock = stored_lock:find(MAGIC, 1, true) == 1
  local fenced = is_lock and has_token(stored_lock, token)
  -- Most end in a zero: they are neither watched nor marked, and need not be parsed.
  local lock = fenced and stored_lock:sub(-1) ~= '0' and parse_lock(stored_lock)
  if ends_by ~= '' then life = string.format('%.0f', math.max(1, math.min(tonumber(life), ends_by - now_ms()))) end
  local most = lock and most_life(lock)
  local is_cut = most and tonumber(life) > most
  if is_cut then
    local fresh = fresh_part(bytes, tonumber(life))
    bytes, life = fresh and without_stale_window(bytes) or bytes, string.format('%d', math.min(most, fresh or most))
  end
  local outcome = fenced and store(entry, bytes, life) or is_foreign(entry) and 'foreign' or 'lost'
  if replaces and outcome ~= 'stored' and not is_foreign(entry) then redis.call('DEL', entry) end
  if writer == 'put' and outcome == 'stored' then end_mark(beside, token:sub(1, 32), STORED, lease) end
  if fenced or replaces and is_lock then is_gone[key], to_delete[#to_delete + 1] = true, key end
  if replaces then
    messages[i] = 'c' .. entry
  elseif not fenced or lock and lock.watched then
    -- Also when it was stored: one of its tags may have been evicted meanwhile.
    if hand_over(beside, token, generation, bytes) or fenced then messages[i] = 'u' .. entry end
  end
  replies[i] = outcome == 'stored' and is_cut and tonumber(life) or outcome
end
if #to_delete > 0 then redis.call('DEL', unpack(to_delete)) end
return finish()
