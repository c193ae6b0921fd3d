package cpu

import (
	"math"
	"runtime"
	"testing"
	"testing/fstest"
)

func TestQuota(t *testing.T) {
	const v1 = "sys/fs/cgroup/cpu/a/cpu.cfs_"
	for name, c := range map[string]struct {
		files map[string]string
		want  float64
	}{
		"no cgroups":  {nil, math.Inf(1)},
		"no quota":    {map[string]string{"proc/self/cgroup": "0::/a\n", "sys/fs/cgroup/a/cpu.max": "max 100000\n"}, math.Inf(1)},
		"a container": {map[string]string{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "25000 100000\n"}, 0.25},
		"a parent's": {map[string]string{
			"proc/self/cgroup": "0::/a/b:c\n", "sys/fs/cgroup/a/b:c/cpu.max": "200000 100000\n", "sys/fs/cgroup/a/cpu.max": "50000 100000\n",
		}, 0.5},
		"version 1":       {map[string]string{"proc/self/cgroup": "3:cpuset:/\n2:cpu,cpuacct:/a\n", v1 + "quota_us": "150000\n", v1 + "period_us": "100000\n"}, 1.5},
		"version 1, none": {map[string]string{"proc/self/cgroup": "2:cpu:/a\n", v1 + "quota_us": "-1\n", v1 + "period_us": "100000\n"}, math.Inf(1)},
	} {
		root := fstest.MapFS{}
		for name, text := range c.files {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := quota(root); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestLimitFollowsTheRuntime(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	if limit := Limit(); limit <= 0 || limit > 1 {
		t.Errorf("one core gave %v", limit)
	}
}
