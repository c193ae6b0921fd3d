package test

import (
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// The table is the picture in docs/architecture.md.
func TestImportsRunDownwards(t *testing.T) {
	const module = "github.com/speedtest/speedtest"
	layers := []string{".", "iperf", "exchange", "admit", "engine", "spt1", "extension", "control", "flow", "measure", "line"}
	for pkg, allowed := range map[string]string{
		".":         "iperf exchange admit engine spt1 control flow measure line",
		"iperf":     "admit engine control flow measure line",
		"exchange":  "admit extension control flow measure line",
		"admit":     "flow measure",
		"engine":    "control flow measure line",
		"spt1":      "extension control flow measure",
		"extension": "measure",
		"control":   "flow measure",
		"flow":      "measure line",
		"measure":   "",
		"line":      "",
	} {
		dir := ".."
		if pkg != "." {
			dir += "/internal/" + pkg
		}
		for imported := range strings.FieldsSeq(string(must(exec.CommandContext(t.Context(), "go", "list", "-f", `{{join .Imports " "}}`, dir).Output()))) {
			name := strings.TrimPrefix(imported, module+"/internal/")
			wrongLayer := slices.Contains(layers, name) && !slices.Contains(strings.Fields(allowed), name)
			knowsTheWire := imported == module+"/frame" && slices.Contains([]string{"admit", "engine", "control", "measure", "line"}, pkg)
			isNoMachine := (pkg == "spt1" || pkg == "control") && slices.Contains([]string{"sync", "sync/atomic", "net", "context"}, imported)
			if wrongLayer || knowsTheWire || isNoMachine {
				t.Errorf("%s imports %s", pkg, imported)
			}
		}
	}
}

func TestTheRootFolderStaysSmall(t *testing.T) {
	files := must(fs.Glob(os.DirFS(".."), "*.go"))
	if len(files) > 20 {
		t.Errorf("it has %d Go files: %v", len(files), files)
	}
	for _, name := range []string{"speedtest.go", "doc.go", "bench_test.go"} {
		if !slices.Contains(files, name) {
			t.Errorf("it has no %s", name)
		}
	}
}
