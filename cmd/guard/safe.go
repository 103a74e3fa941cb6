package main

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/guard/guard/internal/redisurl"
)

// safe returns a message without passwords, and on one line that a terminal will not act on.
func safe(message string) string { return escaped(withoutSecrets(message)) }

// In a well-formed URL of any scheme, a password cannot reach past its own word.
var urlPassword = regexp.MustCompile(`(://[^\s/:@]*:)[^\s/]*(@)|([?&]password=)[^&\s"]*`)

func withoutSecrets(message string) string {
	// A mistyped command line may put a Redis URL where it is echoed. Its password may
	// have any character, so only the argument or variable itself shows where that ends.
	for _, word := range append(os.Environ(), os.Args...) {
		if secret := redisurl.Secret(word); secret != "" {
			quoted := strconv.Quote(secret)
			message = strings.NewReplacer(secret, "://***", quoted[1:len(quoted)-1], "://***").Replace(message)
		}
	}
	return urlPassword.ReplaceAllString(message, "$1$3***$2")
}

// escaped writes each character that is not printable as Go would.
func escaped(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		_, size := utf8.DecodeRuneInString(text)
		character := text[:size]
		if shown := printable(character); shown != character {
			character = strings.Trim(shown, `"`)
		}
		out.WriteString(character)
		text = text[size:]
	}
	return out.String()
}
