-- Says whether records are as their watchers last saw them, at one command each.
--
-- KEYS  the records
-- ARGV  for each, the writer that was seen, or '' if it was absent
-- Reply 1 if it is unchanged, otherwise -1; for several keys, a list of those

local replies, unchanged = {}, nil
for i, record in ipairs(KEYS) do
  local same
  if ARGV[i] == '' then
    same = redis.call('exists', record) == 0
  else
    same = redis.pcall('hget', record, 'writer') == ARGV[i]
  end
  replies[i], unchanged = same and 1 or -1, same and record or unchanged
end
if unchanged then redis.call('hdel', unchanged, '~none') end -- as in fetch
return #KEYS == 1 and replies[1] or replies
