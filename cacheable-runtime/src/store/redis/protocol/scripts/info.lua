-- cacheable: info
-- KEYS: any key, which picks the shard. Returns the parts of INFO that tell of a restart, or nothing if it may not ask.
local parts = {}
for i, section in ipairs({ 'server', 'persistence', 'stats', 'replication' }) do
  parts[i] = redis.pcall('INFO', section)
  if type(parts[i]) ~= 'string' then return false end
end
return table.concat(parts)
