//go:build !linux

package redistest

import "os/exec"

// DieWithParent keeps a crashed test from leaving cmd behind, where the system can.
func DieWithParent(*exec.Cmd) {}
