-- cacheable: mark
-- KEYS: per item, an entry, its marks and its lock, or a tag, its marks and its trace. ARGV: lease; then per item "entry"
-- or "tag", the writer, and the mark's life.
local lease = tonumber(ARGV[3])

-- Further writers are not told apart, so their marks last as those of dead ones do.
local MOST_WRITERS = 32

local function cut_short(key)
  local life = redis.call('PTTL', key)
  local bytes = (life > lease or life == -1) and ours(key, '26')
  if not bytes then return end
  local fresh = fresh_part(bytes, life)
  redis.call('PEXPIRE', key, string.format('%d', math.min(lease, fresh or lease)))
  if fresh then redis.pcall('SET', key, without_stale_window(redis.call('GET', key)), 'KEEPTTL') end
end

-- The mark may have ended by the time that this lock's load commits.
local function tell_lock(key, writer, ends)
  local lock = parse_lock(ours(key, '255'))
  if not lock then return end
  lock.marked_until = math.max(lock.marked_until or 0, ends)
  lock.marked_by = lock.marked_by ~= 'other' and lock.token:sub(1, #writer) == writer and 'own' or 'other'
  if redis.pcall('SET', key, format_lock(lock), 'KEEPTTL').err then redis.call('DEL', key) end
end

local has_written = false
for i = 1, #KEYS / 3 do
  local key, marks_key, beside = unpack(KEYS, 3 * i - 2, 3 * i)
  local kind, writer, life = unpack(ARGV, 3 * i + 1, 3 * i + 3)
  local ends = now_ms() + life
  cut_short(key)
  if kind == 'entry' then tell_lock(beside, writer, ends + HALF_GRACE) end
  local marks, count = read_marks(marks_key)
  if marks then
    -- On a replica this fails, so that the mark does not pass for delivered.
    has_written = has_written or redis.call('DEL', marks_key)
    if marks[writer] or count < MOST_WRITERS then marks[writer] = ends else marks[ENDED] = math.max(marks[ENDED] or 0, ends) end
    write_marks(marks_key, marks)
  end
  if kind == 'tag' then leave_trace(beside, redis.call('PTTL', marks_key)) end
  messages[i], replies[i] = 'w' .. key, 1
end
return finish()
