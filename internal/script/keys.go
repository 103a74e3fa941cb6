package script

import (
	"strconv"
	"strings"

	"github.com/guard/guard/internal/slot"
)

// LockKey returns the key of a named lock.
func LockKey(prefix, name string) string { return prefix + "{" + name + "}" }

// FlightKey returns the key of the lock on one key of a Flight. The name's
// length keeps ("a:b", "c") apart from ("a", "b:c").
func FlightKey(prefix, name, key string) string {
	return prefix + "flight:{" + strconv.Itoa(len(name)) + ":" + name + ":" + key + "}"
}

// ParseKey is the inverse of LockKey and FlightKey.
func ParseKey(prefix, redisKey string) (name, flightKey string, ok bool) {
	body, closed := strings.CutSuffix(redisKey, "}")
	if name, ok := strings.CutPrefix(body, prefix+"{"); ok {
		return name, "", closed
	}
	body, isFlight := strings.CutPrefix(body, prefix+"flight:{")
	length, body, _ := strings.Cut(body, ":")
	n, err := strconv.Atoi(length)
	if !closed || !isFlight || err != nil || n < 0 || n >= len(body) {
		return "", "", false
	}
	return body[:n], body[n+1:], true
}

// RecordKey returns the key of a lock's record, in the lock's cluster slot.
func RecordKey(lockKey, suffix string) string {
	key := lockKey + ":" + suffix
	if brace := strings.IndexByte(lockKey, '{'); lockKey[brace+1] != '}' {
		return key
	}
	// An empty hash tag makes Redis hash the whole key, so look for an ending
	// that lands in the same slot.
	var same slot.Set
	same.Add(slot.Of(lockKey), slot.Of(lockKey))
	key, _ = slot.KeyIn(key+":", &same)
	return key
}

// RedissonChannel returns the channel on which Redisson's RLock announces a release.
func RedissonChannel(name string) string {
	if !strings.Contains(name, "{") {
		name = "{" + name + "}"
	}
	return "redisson_lock__channel:" + name
}
