-- Notes with a holder that it waits for another lock, or takes the note back.
--
-- The notes stand where a queued owner lists its tickets. So they go when the owner
-- does, and scripts of earlier releases carry them along.
--
-- KEYS  the lock that is held
-- ARGV  the holder's owner id; the id of the wait; the rest of the note, or ''; its life in ms
-- Reply 1

--include lock.lua

local o = open('') and getOwner(ARGV[1])
if not o or o.token == 0 then return 1 end
local notes = {}
for note, deadline, wait in string.gmatch(o.waiting, '((%d+)|([^|;]*)|[^;]*;)') do
  if wait ~= ARGV[2] and tonumber(deadline) > now then notes[#notes + 1] = note end
end
if ARGV[3] ~= '' then
  notes[#notes + 1] = string.format('%d|', now + ARGV[4]) .. ARGV[2] .. '|' .. ARGV[3] .. ';'
end
o.waiting = table.concat(notes)
putOwner(o)
save(true)
return 1
