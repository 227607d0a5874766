-- cacheable: evict
-- KEYS: per item, some of: an entry or a tag ("e"), an entry's lock ("l"), their marks ("m"), and a tag's trace ("t").
-- ARGV: per item, those letters in the order of its keys, the writer, and how long it stays marked ("" for not at all).
local function delete(key)
  if is_foreign(key) then return 0 end
  -- Also when there is no key: on a replica this must fail, not pass for delivered.
  redis.call('DEL', key)
  return 1
end

local at = 1
for i = 1, (#ARGV - 2) / 3 do
  local roles, writer, life = unpack(ARGV, 3 * i, 3 * i + 2)
  replies[i] = 1
  for role in roles:gmatch('.') do
    if role == 'e' then
      messages[i], replies[i] = 'c' .. KEYS[at], delete(KEYS[at])
    elseif role == 'l' then
      -- Without its lock, a load that read the old row cannot store it. Sent by itself, this too must fail on a replica.
      if roles == 'l' or ours(KEYS[at], '3') then delete(KEYS[at]) end
    elseif life ~= '' and role == 'm' then
      end_mark(KEYS[at], writer, ENDED, life)
    elseif life ~= '' then
      -- Sent by itself, a trace cannot see the marks, and keeps what it knew of them.
      local marked = roles == 't' and redis.call('PTTL', KEYS[at]) - TRACE or redis.call('PTTL', KEYS[at - 1])
      leave_trace(KEYS[at], math.max(marked, tonumber(life)), true)
    end
    at = at + 1
  end
end
return finish()
