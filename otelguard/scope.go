package otelguard

import (
	"runtime/debug"
	"sync"
)

const (
	module = "github.com/guard/guard"
	scope  = module + "/otelguard"
)

// version is read from the build, so that no release can forget to raise it.
var version = sync.OnceValue(func() string {
	build, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	return versionIn(build)
})

func versionIn(build *debug.BuildInfo) string {
	for _, m := range append([]*debug.Module{&build.Main}, build.Deps...) {
		if m.Path != module {
			continue
		}
		if m.Replace != nil {
			m = m.Replace
		}
		if m.Version != "(devel)" {
			return m.Version
		}
	}
	return ""
}
