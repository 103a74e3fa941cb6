module github.com/guard/guard

go 1.26.0

require (
	github.com/alicebob/miniredis/v2 v2.41.0
	github.com/cenkalti/backoff/v4 v4.3.0
	github.com/petermattis/goid v0.0.0-20261130150734-ea4830277a12
	github.com/redis/go-redis/v9 v9.24.0
	github.com/stretchr/testify v1.12.1
	go.uber.org/goleak v1.3.0
	golang.org/x/sync v0.25.0
	golang.org/x/sys v0.50.0
	pgregory.net/rapid v1.3.0
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/yuin/gopher-lua v1.1.1 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
)
