package cpu

import (
	"hash/maphash"
	"io/fs"
	"math"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// Limit returns how many cores this process may keep busy. GOMAXPROCS alone will
// not do: the runtime rounds a cgroup's quota up, to 2 at least.
func Limit() float64 { return min(float64(runtime.GOMAXPROCS(0)), quota(os.DirFS("/"))) }

// quota returns the least CPU quota of this process's cgroup and those above it,
// or infinity. It expects the cgroups to be mounted in the usual place.
func quota(root fs.FS) float64 {
	read := func(names ...string) (text string) {
		for _, name := range names {
			b, _ := fs.ReadFile(root, name) // a missing file sets no quota
			text += string(b) + "\n"
		}
		return text
	}
	least := math.Inf(1)
	for line := range strings.Lines(read("proc/self/cgroup")) {
		_, entry, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(entry, ":")
		for ; path.IsAbs(group); group = path.Dir(group) {
			var limit string
			if controllers == "" {
				limit = read(path.Join("sys/fs/cgroup", group, "cpu.max"))
			} else if dir := path.Join("sys/fs/cgroup/cpu", group); slices.Contains(strings.Split(controllers, ","), "cpu") {
				limit = read(dir+"/cpu.cfs_quota_us", dir+"/cpu.cfs_period_us")
			}
			least = min(least, parseQuota(limit))
			if group == "/" {
				break
			}
		}
	}
	return least
}

// parseQuota reads a running time and its period. The time is "max" or -1 if
// there is no quota.
func parseQuota(text string) float64 {
	if fields := strings.Fields(text); len(fields) == 2 {
		allowed, _ := strconv.ParseFloat(fields[0], 64)
		period, _ := strconv.ParseFloat(fields[1], 64)
		if allowed > 0 && period > 0 {
			return allowed / period
		}
	}
	return math.Inf(1)
}

var processSeed = maphash.MakeSeed()

// ProcessID returns a number that tells this process from others during one test,
// and says nothing of it in the next. It is above 0.
func ProcessID(test uint64) int64 { return int64(maphash.Comparable(processSeed, test)>>30) + 1 }
