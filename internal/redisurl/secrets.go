package redisurl

import "regexp"

var withCredentials = regexp.MustCompile(`(?s)` + schemes + `(://.*(?:@|[?&]password=).*)`)

// Secret returns all that follows the scheme of a Redis URL with credentials, or else nothing. A password that
// was not percent-encoded may hold anything, so word must be one argument or variable, and no longer text.
func Secret(word string) string {
	if match := withCredentials.FindStringSubmatch(word); match != nil {
		return match[1]
	}
	return ""
}
