module github.com/guard/guard

go 1.25

// These are floors, so that adding guard raises as little as possible.
// .ci/latest.mod has the newest versions that are tested.
require (
	github.com/alicebob/miniredis/v2 v2.40.0
	github.com/cenkalti/backoff/v4 v4.3.0
	github.com/creack/pty v1.1.18
	github.com/petermattis/goid v0.0.0-20250813065127-a731cc31b4fe
	github.com/redis/go-redis/v9 v9.17.2
	github.com/rivo/uniseg v0.4.4
	github.com/spf13/cobra v1.7.0
	github.com/stretchr/testify v1.8.4
	github.com/yuin/gopher-lua v1.1.1
	go.opentelemetry.io/otel v1.24.0
	go.opentelemetry.io/otel/metric v1.24.0
	go.opentelemetry.io/otel/sdk v1.24.0
	go.opentelemetry.io/otel/sdk/metric v1.24.0
	go.opentelemetry.io/otel/trace v1.24.0
	go.uber.org/goleak v1.2.1
	golang.org/x/sync v0.1.0
	golang.org/x/sys v0.17.0
	pgregory.net/rapid v1.2.0
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/dgryski/go-rendezvous v0.0.0-20200823014737-9f7001d12a5f // indirect
	github.com/go-logr/logr v1.4.1 // indirect
	github.com/go-logr/stdr v1.2.2 // indirect
	github.com/inconshreveable/mousetrap v1.1.0 // indirect
	github.com/kr/text v0.2.0 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	github.com/spf13/pflag v1.0.5 // indirect
	gopkg.in/yaml.v3 v3.0.1 // indirect
)
