package manual

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	project = os.DirFS("../..")

	snippet     = regexp.MustCompile("(?s)```go\n(.*?)```")
	link        = regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^a-z0-9 -]`)
)

// files returns the text of each of the project's files that has the extension.
func files(t *testing.T, extension string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, fs.WalkDir(project, ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil && path.Ext(name) == extension {
			var text []byte
			text, err = fs.ReadFile(project, name)
			texts[name] = string(text)
		}
		return err
	}))
	require.NotEmpty(t, texts)
	return texts
}

func words(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestEverySnippetIsPartOfAGoFile(t *testing.T) {
	var sources []string
	for _, source := range files(t, ".go") {
		sources = append(sources, words(source))
	}
	seen := 0
	for page, text := range files(t, ".md") {
		for _, match := range snippet.FindAllStringSubmatch(text, -1) {
			seen++
			code := words(match[1])
			compiled := slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, code) })
			assert.True(t, compiled, "%s shows code that nothing compiles:\n%s", page, match[1])
		}
	}
	assert.Positive(t, seen)
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	pages := files(t, ".md")
	for page, text := range pages {
		for _, match := range link.FindAllStringSubmatch(snippet.ReplaceAllString(text, ""), -1) {
			target, section := page, match[2]
			if strings.HasPrefix(match[1], "https:") || !strings.ContainsAny(match[0], "./#") { // the latter is Go's generics
				continue
			}
			if match[1] != "" {
				target = path.Join(path.Dir(page), match[1])
			}
			_, err := fs.Stat(project, target)
			require.NoError(t, err, page)
			if section != "" {
				assert.Contains(t, anchors(pages[target]), section, "%s links to %s", page, target)
			}
		}
	}
}

func anchors(page string) (all []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return all
}
