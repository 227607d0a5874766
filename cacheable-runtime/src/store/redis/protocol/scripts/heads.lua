-- cacheable: heads
-- KEYS: entries and tags. ARGV: "timed" if each is to come with its life; then per item, the offset of the last byte to return.
for i, key in ipairs(KEYS) do
  local bytes = ours(key, ARGV[3 + i]) or false
  replies[i] = bytes and ARGV[3] == 'timed' and { bytes, redis.call('PTTL', key) } or bytes
end
return finish()
