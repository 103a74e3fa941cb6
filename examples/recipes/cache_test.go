package recipes

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
)

func TestPageKeepsNotFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, renders := guardtest.New(t), 0
		for _, c := range []*guard.Client{c, guardtest.Peer(t, c)} {
			_, err := Page(t.Context(), c, "/gone", func(context.Context) (string, error) {
				renders++
				return "", fmt.Errorf("loading the page: %w", sql.ErrNoRows)
			})
			require.ErrorIs(t, err, sql.ErrNoRows)
		}
		assert.Equal(t, 1, renders)
	})
}

func TestPagesAreRenderedTogetherWithOrWithoutRedis(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := guardtest.New(t)
		var rendered [][]string
		get := func(paths ...string) {
			got, err := Pages(t.Context(), c, paths, func(_ context.Context, paths []string) (map[string]string, error) {
				rendered = append(rendered, paths)
				html := map[string]string{}
				for _, path := range paths {
					html[path] = "<p>" + path
				}
				return html, nil
			})
			require.NoError(t, err)
			assert.Len(t, got, len(paths))
		}
		get("/a", "/b")
		time.Sleep(2 * time.Second)
		get("/a", "/c", "/d")
		defer guardtest.Down(t, c)()
		get("/a", "/e", "/f")
		assert.Equal(t, [][]string{{"/a", "/b"}, {"/c", "/d"}, {"/e", "/f"}}, rendered)
	})
}
