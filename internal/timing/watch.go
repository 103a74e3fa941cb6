package timing

import "time"

// FullReread is how often a watch reads its Value although a peek shows no change. That
// renews the mark that has stores send hints, which fetch.lua keeps at least 70 s ahead.
const FullReread = time.Minute
