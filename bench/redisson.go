//go:build linux

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/guard/guard/internal/redistest"
)

// redisson is a running redisson/Peer.java.
type redisson struct {
	process *exec.Cmd
	input   io.Writer
	output  *bufio.Reader
	jitted  map[workload]bool
}

func startRedisson(t redistest.TB, addr string) *redisson {
	classpath := filepath.Join(t.TempDir(), "classpath")
	fetch := exec.Command("mvn", "-B", "-q", "-f", "redisson/pom.xml", "dependency:build-classpath", "-Dmdep.outputFile="+classpath)
	if output, err := fetch.CombinedOutput(); err != nil {
		t.Fatalf("fetching Redisson: %v\n%s", err, output)
	}
	process := exec.Command("java", "-cp", string(must(os.ReadFile(classpath))), "redisson/Peer.java", addr)
	process.Stderr = os.Stderr
	r := &redisson{process, must(process.StdinPipe()), bufio.NewReader(must(process.StdoutPipe())), map[workload]bool{}}
	startChild(t, process)
	r.answer()
	return r
}

func (r *redisson) send(words ...any) { must(fmt.Fprintln(r.input, words...)) }

func (r *redisson) answer() []byte {
	line, _, err := r.output.ReadLine()
	if err != nil {
		log.Panicf("Peer.java has ended: %v", err)
	}
	return line
}

func (r *redisson) do(words ...any) string {
	r.send(words...)
	return string(r.answer())
}

func (r *redisson) bench(addrs []string, w workload, warm func()) (result run) {
	drive := func(d time.Duration) string {
		return r.do("bench", runs.Add(1), w.goroutines, w.shared, w.hold.Nanoseconds(), w.pause.Nanoseconds(), d.Nanoseconds())
	}
	r.do("connect", addrs[0], w.clients)
	defer r.do("connect", addrs[0], 0)
	if drive(100 * time.Millisecond); !r.jitted[w] {
		drive(15 * time.Second)
		r.jitted[w] = true
	}
	warm()
	check(json.Unmarshal([]byte(drive(*duration)), &result))
	result.took = *duration
	return result
}
