-- cacheable: clear
-- KEYS: copies of the number of the last clear. ARGV: a number, and the copies' life.
for i, key in ipairs(KEYS) do
  local last = head(key, '99')
  replies[i] = last == false and 0 or 1
  if last ~= false and (last and tonumber(last:sub(#MAGIC + 1)) or 0) < tonumber(ARGV[3]) then
    -- After a deletion, a full Redis lets a script go on writing.
    redis.call('DEL', key)
    redis.call('SET', key, MAGIC .. ARGV[3], 'PX', ARGV[4])
  end
end
messages[1] = 'a' .. ARGV[3]
return finish()
