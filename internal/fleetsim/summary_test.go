package fleetsim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// summary groups findings by deployment and check, and then by the faults of their seeds.
type summary struct {
	mu                                sync.Mutex
	seeds, holds, deadlocks, failures int
	groups                            map[string]map[string][]uint64 // seeds, by heading and faults
	excused                           map[Excuse]int
}

func newSummary() *summary {
	return &summary{groups: map[string]map[string][]uint64{}, excused: map[Excuse]int{}}
}

func (s *summary) add(r Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seeds, s.holds, s.deadlocks = s.seeds+1, s.holds+r.Holds, s.deadlocks+r.Deadlocks
	for _, line := range r.History {
		fmt.Println(line)
	}
	faults := strings.Join(slices.Compact(slices.Sorted(slices.Values(r.Faults))), " + ")
	for _, f := range r.Findings {
		if f.Excuse != "" {
			s.excused[f.Excuse]++
			continue
		}
		s.failures++
		heading := fmt.Sprintf("FAILED on %s: %s", r.Deployment, f.Check)
		if s.groups[heading] == nil {
			s.groups[heading] = map[string][]uint64{}
		}
		s.groups[heading][faults] = append(s.groups[heading][faults], r.Seed)
		if *replay != 0 {
			fmt.Printf("%s: %s\n", heading, f.Text)
		} else if *each {
			firstLine, _, _ := strings.Cut(f.Text, "\n")
			fmt.Printf("seed %d, %s [%s] %s\n", r.Seed, heading, faults, firstLine)
		}
	}
}

func (s *summary) String() string {
	var text strings.Builder
	for _, heading := range slices.Sorted(maps.Keys(s.groups)) {
		describeGroup(&text, heading, s.groups[heading])
	}
	for _, excuse := range slices.Sorted(maps.Keys(s.excused)) {
		fmt.Fprintf(&text, "excused %d times: %s\n", s.excused[excuse], excuse)
	}
	return text.String()
}

// describeGroup shows the seeds with the fewest faults, which are the easiest to read.
func describeGroup(text *strings.Builder, heading string, byFaults map[string][]uint64) {
	const mostLines, mostSeeds = 6, 4
	total := 0
	for _, seeds := range byFaults {
		total += len(seeds)
	}
	fmt.Fprintf(text, "%s, in %d seeds\n", heading, total)
	kinds := slices.SortedFunc(maps.Keys(byFaults), func(a, b string) int {
		return cmp.Or(strings.Count(a, "+")-strings.Count(b, "+"), len(byFaults[b])-len(byFaults[a]), strings.Compare(a, b))
	})
	for _, faults := range kinds[:min(mostLines, len(kinds))] {
		seeds := slices.Sorted(slices.Values(byFaults[faults]))
		fmt.Fprintf(text, "  %4d  %s, such as %v\n", len(seeds), faults, seeds[:min(mostSeeds, len(seeds))])
	}
}
