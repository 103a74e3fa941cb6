package redistest

import (
	"os/exec"
	"syscall"
)

// DieWithParent keeps a crashed test from leaving cmd behind, where the system can.
func DieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
