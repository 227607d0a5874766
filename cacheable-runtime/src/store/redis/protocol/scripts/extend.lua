-- cacheable: extend
-- KEYS: per item, a lock, or a tag and its marks. ARGV: per item, what it must start with after the magic, the least
-- life that it must then have left, and "tag" or the state that a lock must be in: "vacant", "not cooling", or "" for any.
local function has_owner(lock, owner) return lock:find(' ' .. owner .. ' ', 1, true) end

local at = 1
for i = 1, (#ARGV - 2) / 3 do
  local start, life, condition = unpack(ARGV, 3 * i, 3 * i + 2)
  local bytes = ours(KEYS[at], '255') or ''
  local held = bytes:find(start, #MAGIC + 1, true) == #MAGIC + 1
  if condition == 'tag' then
    replies[i], at = held and extend_version(KEYS[at], KEYS[at + 1], life), at + 2
  else
    local is_wanted = condition == '' or condition == 'vacant' and has_owner(bytes, VACANT)
      or condition == 'not cooling' and not has_owner(bytes, COOLING)
    if held and is_wanted then extend_to(KEYS[at], life) end
    replies[i], at = held and tonumber(life), at + 1
  end
end
return finish()
