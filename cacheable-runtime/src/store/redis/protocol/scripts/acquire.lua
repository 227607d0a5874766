-- cacheable: acquire
-- KEYS: entry, lock, handover and marks, per item. ARGV: lease, mode; then per item its owner and its claim.
-- A claim has five parts with commas between them: the most life that the rejected entry had left, the
-- tokens that the caller awaits, the generation after which it awaits any load, the first token that it
-- awaited, and the first bytes of the entry that it rejected ("" for none, "*" for any). Those come
-- last, since they may hold commas.
-- The reply for a new lock that has no handover key is only its token.
local lease, mode = ARGV[3], ARGV[4]
local now, deferred, any_busy = now_ms(), {}, false
local new_state = string.format(' %d 0 0', now)

local function is_rejected(entry, identity, rejected, most_life)
  return rejected == '*' or identity == rejected and (most_life == '' or redis.call('PTTL', entry) <= tonumber(most_life))
end

-- A put's mark has cut the entry short, so its readers would be left to wait for as long as it runs. The
-- 13th digit of an owner tells a put from a load.
local function is_slow_put(lock)
  return lock.marked_until and lock.owner:sub(13, 13) == '4' and now - lock.taken >= lease / 2
end

local function is_free(lock, owner)
  return not lock or lock.owner == owner or lock.owner == VACANT or lock.owner == COOLING and mode ~= 'refresh' or is_slow_put(lock)
end

local function is_awaited(handover, tokens, after)
  local count = count_of(after, handover)
  return tokens:find(handover.token, 1, true) or count and tonumber(count) < tonumber(handover.began)
end

local function ask_for_handovers(key, handover, owner)
  if handover then return extend_to(key, lease) end
  redis.call('SET', key, MAGIC .. new_token(owner) .. ' 0 - 0 ', 'NX', 'PX', lease)
end

-- Returns the lock's remaining life.
local function watch(key, lock)
  local life = redis.call('PTTL', key)
  -- A lock from the future means that the clock has stepped back, and moved its expiry away too.
  local needs_repair = lock.taken > now or life < 0
  if needs_repair then lock.taken, life = now, tonumber(lease) end
  if needs_repair or not lock.watched then
    lock.watched = true
    redis.call('SET', key, format_lock(lock), unpack(needs_repair and { 'PX', lease } or { 'KEEPTTL' }))
  end
  return life
end

local function take(key, owner, lock, generation, life_under_marks)
  if not lock then
    local token = owner .. stamp
    local marked = life_under_marks and string.format(' %d other', now + life_under_marks) or ''
    redis.call('SET', key, MAGIC .. token .. ' ' .. owner .. new_state .. marked, 'NX', 'PX', lease)
    return generation == '' and token or { 'held', token, generation, 0, owner }
  end
  -- A vacant lock's token is inherited, so that a fast failure does not void a slower success.
  lock.owner, lock.taken = owner, now
  if life_under_marks and not lock.marked_until then lock.marked_until, lock.marked_by = now + life_under_marks, 'other' end
  redis.call('SET', key, format_lock(lock), 'XX', 'PX', lease)
  return { 'held', lock.token, generation, lock.failures, owner }
end

-- While a cache is cold, one command shows that no key of any item exists. But two items may be for one key,
-- and the first then makes a lock.
local are_all_new, is_seen = redis.call('EXISTS', unpack(KEYS)) == 0, {}
local function is_new(key)
  local is_first = not is_seen[key]
  is_seen[key] = true
  return are_all_new and is_first
end

-- Returns the reply, or else nothing and what `take` needs.
local function examine(owner, claim, entry, key, handover_key, marks)
  if is_new(key) then return nil, nil, '' end
  -- After a write, only its mark is left.
  if redis.call('EXISTS', entry, key, handover_key) == 0 then return nil, nil, '', marked_for(marks) end
  local most_life, tokens, after, first, rejected = claim:match('^(.-),(.-),(.-),(.-),(.*)$')
  local identity, lock, handover = head(entry, '12'), parse_lock(head(key, '255')), read_handover(handover_key)
  local generation = handover and handover.series .. ' ' .. handover.count or ''
  if lock and lock.owner == owner and mode ~= 'look' then
    -- This command has run before. Any other reply would leave the lock with nobody to give it up.
    return take(key, owner, lock, generation)
  elseif handover and is_awaited(handover, tokens, after) then
    local bytes = redis.call('GETRANGE', handover_key, handover.entry_at, -1)
    local life_if_stored = identity == bytes:sub(1, 13) and redis.call('PTTL', entry)
    return { 'handover', handover.token, handover.series .. ' ' .. handover.began, bytes, life_if_stored }
  elseif identity and not is_rejected(entry, identity, rejected, most_life) then
    return { 'entry', redis.call('GET', entry), redis.call('PTTL', entry) }
  elseif identity == false or lock == false then
    return { 'foreign' }
  elseif is_free(lock, owner) then
    return nil, lock, generation, marked_for(marks)
  end
  local life = watch(key, lock)
  any_busy = true
  if first ~= '' and first ~= lock.token then ask_for_handovers(handover_key, handover, owner) end
  return { 'busy', lock.token, generation, lock.failures, lock.owner, now - lock.taken, life, identity or false }
end

for i = 1, #KEYS / 4 do
  local key, owner = KEYS[4 * i - 2], ARGV[2 * i + 3]
  local reply, lock, generation, life_under_marks = examine(owner, ARGV[2 * i + 4], unpack(KEYS, 4 * i - 3, 4 * i))
  if reply then
    replies[i] = reply
  elseif mode == 'look' or mode == 'all' then
    replies[i], deferred[i] = { 'free' }, { key, owner, lock or false, generation, life_under_marks or false }
  else
    -- At once, since the next item may be another caller's try at the same lock.
    replies[i] = take(key, owner, lock, generation, life_under_marks)
  end
end
if mode == 'all' and not any_busy then
  for i, arguments in pairs(deferred) do replies[i] = take(unpack(arguments)) end
end
return finish()
