-- cacheable: survey
-- KEYS: new keys. ARGV: the name; a value and a life to set them with, or nothing to delete them.
local deleted = 0
for _, key in ipairs(KEYS) do
  if ARGV[2] then redis.call('SET', key, ARGV[2], 'NX', 'PX', ARGV[3]) else deleted = deleted + redis.call('DEL', key) end
end
return deleted
