-- cacheable: release
-- KEYS: entry, lock and handover, per item. ARGV: per item, the owner, its token and generation ("" if
-- unknown), how it ended ("withdrawn", "stalled" or "failed") and a cool-down in ms ("" for none).
local function keep(key, lock, owner, ...)
  lock.owner = owner
  return not redis.pcall('SET', key, format_lock(lock), ...).err
end

for i = 1, #KEYS / 3 do
  local entry, key, handover = unpack(KEYS, 3 * i - 2, 3 * i)
  local owner, token, generation, ending, cool_down = unpack(ARGV, 5 * i - 2, 5 * i + 2)
  local lock, has_waiters = parse_lock(ours(key, '255')), false
  if lock and lock.owner == owner then
    if ending == 'failed' then lock.failures = lock.failures + 1 end
    local kept
    if cool_down ~= '' then
      kept = keep(key, lock, COOLING, 'PX', cool_down)
    elseif lock.watched or ending == 'stalled' then
      -- Whoever saw the token may be loading under it.
      kept = keep(key, lock, VACANT, 'KEEPTTL')
    end
    if not kept then redis.call('DEL', key) end
    has_waiters = lock.watched
  elseif ending == 'failed' and token ~= '' and not (lock and lock.token == token) then
    -- The load was voided, so no lock can tell its waiters of the failure.
    has_waiters = hand_over(handover, token, generation, '')
  end
  if has_waiters then messages[i] = 'u' .. entry end
  replies[i] = 1
end
return finish()
