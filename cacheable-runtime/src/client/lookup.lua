-- cacheable: lookup
local replies, lives = redis.call('MGET', unpack(KEYS)), {}
for i, key in ipairs(KEYS) do lives[i] = replies[i] and string.format('%d', redis.call('PTTL', key)) or '' end
replies[#KEYS + 1] = table.concat(lives, ' ')
return replies
