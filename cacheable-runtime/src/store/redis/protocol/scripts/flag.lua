-- cacheable: flag
-- KEYS: one copy of the flag. ARGV: the name, a value and a life.
-- After a deletion, a full Redis lets a script go on writing.
redis.call('DEL', KEYS[1])
return redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
