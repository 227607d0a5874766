-- cacheable: inspect
-- KEYS: an entry and its lock.
local identity, lock = head(KEYS[1], '3'), parse_lock(head(KEYS[2], '255'))
local entry = identity and { redis.call('GET', KEYS[1]), redis.call('PTTL', KEYS[1]) } or identity == false and 'foreign'
local state = lock and { lock.owner, now_ms() - lock.taken, redis.call('PTTL', KEYS[2]), lock.failures, lock.watched and 1 or 0 }
replies[1] = { entry, state or false }
return finish()
