-- isLone reports whether a lock is still as takeFree left it for this ticket. Then deleting it releases it.
local function isLone(key, id)
  local header = redis.pcall('hget', key, '~')
  return type(header) == 'string' and string.match(header, '^1 lone %d+ %d+ (%S+)') == id
end
