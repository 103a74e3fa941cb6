package wire

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestClusterMapGivesOwnLiveReplicasAndServingMasters(t *testing.T) {
	now := time.Now()
	got := parseNodes(`a h:1@2 myself,master - 0 0 1 connected 0-10
b h:2@2 master,fail? - 0 7000 2 connected 11-20
c h:3@2 master - 0 9000 3 connected
d h:4@2 slave a 0 9000 1 connected
e h:5@2 slave,fail? a 0 9000 1 connected
f h:6@2 slave,fail a 0 9000 1 disconnected
g :0@0 slave,noaddr a 0 9000 1 disconnected
h h:8@2 slave b 0 9000 2 connected
`, clock{local: now, remote: time.UnixMilli(10_000)})
	assert.Equal(t, nodes{self: "a", heirs: []string{"d", "e", "f", "g"}, replicas: 2, pongs: []time.Time{now, now.Add(-3 * time.Second)}}, got)
}
