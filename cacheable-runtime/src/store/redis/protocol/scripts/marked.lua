-- cacheable: marked
-- KEYS: keys of marks.
for i, key in ipairs(KEYS) do replies[i] = marked_for(key) end
return finish()
