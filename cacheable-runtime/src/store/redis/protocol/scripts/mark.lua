-- cacheable: mark
-- KEYS: per item, an entry or a tag, its marks, and an entry's lock. ARGV: lease; then per item how many keys
-- it has, the writer, and the mark's life.
local lease = tonumber(ARGV[3])

-- Further writers are not told apart, so their marks last as those of dead ones do.
local MOST_WRITERS = 32

local function cut_short(key)
  local bytes = head(key, '26')
  local life = bytes and redis.call('PTTL', key)
  if not bytes or life >= 0 and life <= lease then return end
  local fresh = fresh_part(bytes, life)
  redis.call('PEXPIRE', key, string.format('%d', math.min(lease, fresh or lease)))
  if fresh then redis.pcall('SET', key, without_stale_window(redis.call('GET', key)), 'KEEPTTL') end
end

-- The mark may have ended by the time that this lock's load commits.
local function tell_lock(key, writer, ends)
  local lock = read_lock(key)
  if not lock then return end
  lock.marked_until = math.max(lock.marked_until or 0, ends)
  lock.marked_by = lock.marked_by ~= 'other' and lock.token:sub(1, #writer) == writer and 'own' or 'other'
  if redis.pcall('SET', key, format_lock(lock), 'KEEPTTL').err then redis.call('DEL', key) end
end

local at = 1
for i = 1, (#ARGV - 3) / 3 do
  local keys, writer, life = unpack(ARGV, 3 * i + 1, 3 * i + 3)
  local ends = now_ms() + life
  cut_short(KEYS[at])
  if keys == '3' then tell_lock(KEYS[at + 2], writer, ends + GRACE / 2) end
  local marks, count = read_marks(KEYS[at + 1])
  if marks then
    -- On a replica this fails, so that the mark does not pass for delivered.
    redis.call('DEL', KEYS[at + 1])
    if marks[writer] or count < MOST_WRITERS then marks[writer] = ends else marks[ENDED] = math.max(marks[ENDED] or 0, ends) end
    write_marks(KEYS[at + 1], marks)
  end
  table.insert(messages, 'w' .. KEYS[at])
  replies[i], at = 1, at + keys
end
return finish()
