-- cacheable: seize
-- KEYS: per item, a lock and its marks. ARGV: owner, lease. The new token voids every load that is under way.
-- Each reply has the token, and whether any other writer has a mark.
local owner, lease = ARGV[3], ARGV[4]
for i = 1, #KEYS / 2 do
  local key, marks = KEYS[2 * i - 1], KEYS[2 * i]
  local old = parse_lock(head(key, '255'))
  replies[i] = false
  if old ~= false then
    local lock = { token = new_token(owner), owner = owner, taken = now_ms(), failures = 0, watched = old and old.watched }
    local life, has_others = marked_for(marks), false
    lock.marked_until, lock.marked_by = life and now_ms() + life, 'own'
    for writer in pairs(life and read_marks(marks) or {}) do
      has_others = has_others or writer ~= owner
      -- A put that has stored is over, and its row is no newer than this one will be.
      if writer ~= owner and writer ~= STORED then lock.marked_by = 'other' end
    end
    redis.call('SET', key, format_lock(lock), 'PX', lease)
    replies[i] = { lock.token, has_others and 1 or 0 }
  end
end
return finish()
