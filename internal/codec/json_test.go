package codec_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/codec"
)

func TestNumbersStayExactHoweverDeepTheInterfaceIs(t *testing.T) {
	type leaf struct{ N any }
	type branch struct {
		Next   *branch
		Leaves map[string][][1]*leaf
	}
	var tree branch
	require.NoError(t, codec.JSON{}.Unmarshal([]byte(`{"Next": {"Leaves": {"a": [[{"N": 9007199254740993}]]}}}`), &tree))
	require.Equal(t, json.Number("9007199254740993"), tree.Next.Leaves["a"][0][0].N)
}

func TestDataAfterTheValueIsRefusedWithOrWithoutAnInterface(t *testing.T) {
	for _, into := range []any{new(int), new(any)} {
		require.NoError(t, codec.JSON{}.Unmarshal([]byte("1 "), into))
		require.Error(t, codec.JSON{}.Unmarshal([]byte("1 2"), into))
	}
}
