-- cacheable: clear
-- KEYS: one copy of the number of the last clear. ARGV: a number, and the copy's life.
local last = head(KEYS[1], '99')
if last == false then return { 0 } end
if (last and tonumber(last:sub(#MAGIC + 1)) or 0) < tonumber(ARGV[3]) then
  -- After a deletion, a full Redis lets a script go on writing.
  redis.call('DEL', KEYS[1])
  redis.call('SET', KEYS[1], MAGIC .. ARGV[3], 'PX', ARGV[4])
end
messages[1], replies[1] = 'a' .. ARGV[3], 1
return finish()
