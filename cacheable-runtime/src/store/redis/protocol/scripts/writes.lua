-- Follows the prelude in the scripts that change marks, or cut an entry short.
--
-- A key of marks is MAGIC, then " writer until-ms" for each. A writer is an owner while it runs. The marks of
-- those that have ended are merged: into STORED if they were puts that stored, and otherwise into ENDED.
local ENDED, STORED = '-', '+'

-- The end of each mark by its writer, and their number. nil if the key is not ours.
local function read_marks(key)
  local bytes = head(key, '4095')
  if bytes == false then return nil end
  local marks, count = {}, 0
  for writer, ends in (bytes or ''):gmatch(' (%S+) (%d+)') do
    if tonumber(ends) > now_ms() then marks[writer], count = tonumber(ends), count + 1 end
  end
  return marks, count
end

-- A full Redis lets a script go on once it has written, as each caller has but for an eviction that is sent in pieces.
local function write_marks(key, marks)
  local words, last = { MAGIC }, 0
  for writer, ends in pairs(marks) do
    words[#words + 1], last = string.format('%s %d', writer, ends), math.max(last, ends)
  end
  redis.pcall('SET', key, table.concat(words, ' '), 'PX', string.format('%d', last - now_ms() + GRACE))
end

local function end_mark(key, writer, kind, life)
  local marks = read_marks(key)
  if not marks then return end
  marks[writer] = nil
  marks[kind] = math.max(marks[kind] or 0, now_ms() + life)
  write_marks(key, marks)
end

-- For a tag that is marked for so many ms from now.
local function leave_trace(key, marked, is_eviction)
  local old = head(key, '255')
  if old == false then return end
  local bytes = is_eviction and new_token(MAGIC) or old or MAGIC
  redis.pcall('SET', key, bytes, 'PX', string.format('%d', TRACE + math.max(marked, 0)))
end

-- How much of this life an entry is fresh for, if it is of format 3 and has a stale window. Readers take the
-- last part of its life for that window, so they must be told when it is cut off.
local function fresh_part(bytes, life)
  if bytes:byte(5) ~= 3 or bytes:byte(14) ~= 0 or #bytes < 27 then return nil end
  local stale = 0
  for at = 20, 27 do stale = stale * 256 + bytes:byte(at) end
  return stale > 0 and life > stale and life - stale
end

local function without_stale_window(bytes) return bytes:sub(1, 13) .. '\1' .. bytes:sub(15) end

