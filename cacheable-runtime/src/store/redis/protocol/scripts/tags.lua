-- cacheable: tags
-- KEYS: per item, a tag and its marks. ARGV: owner, the least life of a version, and the most under a mark.
local owner, least, lease = ARGV[3], ARGV[4], tonumber(ARGV[5])
for i = 1, #KEYS / 2 do
  local key, marks = KEYS[2 * i - 1], KEYS[2 * i]
  local version = head(key, '255')
  if version then
    extend_version(key, marks, least)
  elseif version == nil then
    local life = marked_for(marks)
    version = MAGIC .. new_token(owner)
    redis.call('SET', key, version, 'PX', life and string.format('%d', math.min(life, lease)) or least)
  end
  replies[i] = version and version:sub(#MAGIC + 1)
end
return finish()
