package test

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/speedtest/speedtest"

// docImports are the packages that code in the manual may use without importing.
var docImports = []string{
	"bytes", "context", "crypto/tls", "errors", "fmt", "io", "log", "log/slog", "net", "net/http", "net/netip", "os", "strconv", "sync/atomic", "testing", "testing/synctest", "time",
	module, module + "/exporter", module + "/iperf3", module + "/irtt", module + "/linetest", module + "/netsim", module + "/report", module + "/stats", module + "/survey",
	"github.com/prometheus/client_golang/prometheus", module + "/transport", module + "/transport/quic", module + "/transport/web", module + "/waterwall",
}

func manualPages() []string { return append(must(filepath.Glob("docs/*.md")), "README.md") }

// wholeFile gives bare declarations a package clause and their imports.
func wholeFile(code string) (string, error) {
	if _, err := parser.ParseFile(token.NewFileSet(), "", code, parser.PackageClauseOnly); err == nil {
		return code, nil
	}
	file, err := parser.ParseFile(token.NewFileSet(), "", "package manual\n"+code, 0)
	if err != nil {
		return "", err
	}
	head := "package manual\n"
	for _, name := range docImports {
		used := func(id *ast.Ident) bool { return id.Name == path.Base(name) }
		if slices.ContainsFunc(file.Unresolved, used) && !strings.Contains(code, `"`+name+`"`) {
			head += fmt.Sprintf("import %q\n", name)
		}
	}
	return head + code, nil
}

func TestCodeInTheManualCompiles(t *testing.T) {
	t.Chdir("..")
	dir := t.TempDir()
	overlay, args := map[string]string{}, []string{"build", "-overlay", filepath.Join(dir, "overlay.json")}
	for _, page := range manualPages() {
		for i, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(string(must(os.ReadFile(page))), -1) {
			name := fmt.Sprintf("manual_%s_%d", strings.TrimSuffix(filepath.Base(page), ".md"), i+1)
			code, err := wholeFile(block[1])
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			saved := filepath.Join(dir, name+".go")
			if err := os.WriteFile(saved, []byte(code), 0o600); err != nil {
				t.Fatal(err)
			}
			overlay[must(filepath.Abs(filepath.Join(name, "code.go")))], args = saved, append(args, "./"+name)
		}
	}
	if err := os.WriteFile(args[2], must(json.Marshal(map[string]any{"Replace": overlay})), 0o600); err != nil || len(overlay) < 2 {
		t.Fatalf("%d blocks of code: %v", len(overlay), err)
	}
	if out, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	t.Chdir("..")
	link, heading, punctuation := regexp.MustCompile(`[^\]\w]\[[^\]]+\]\(([\w./-]*)(?:#([\w-]+))?\)`), regexp.MustCompile(`(?m)^#+ (.*)$`), regexp.MustCompile(`[^\w -]`)
	for _, page := range manualPages() {
		for _, match := range link.FindAllStringSubmatch(string(must(os.ReadFile(page))), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			_, err := os.Stat(target)
			if err != nil || match[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(string(must(os.ReadFile(target))), -1), func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == match[2]
			}) {
				t.Errorf("%s: %s", page, strings.TrimSpace(match[0]))
			}
		}
	}
}
