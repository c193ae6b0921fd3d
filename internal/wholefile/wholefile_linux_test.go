package wholefile

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

// wantFiles checks all that the working folder holds, as NAME=CONTENT.
func wantFiles(t *testing.T, want string) {
	t.Helper()
	var got []string
	entries, _ := os.ReadDir(".")
	for _, entry := range entries {
		content, _ := os.ReadFile(entry.Name())
		got = append(got, fmt.Sprintf("%s=%s", entry.Name(), content))
	}
	if strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWriteKeepsLinksModeAndOwner(t *testing.T) {
	t.Chdir(t.TempDir())
	defer syscall.Umask(syscall.Umask(0o027))
	must(t, os.MkdirAll("a/b", 0o700), os.Symlink("a/b", "deep"), os.Symlink("../../page", "a/b/link"), Check("deep/link"))
	wantFiles(t, "a= deep=")
	must(t, Write("deep/link", []byte("first")))
	if info, err := os.Stat("page"); err != nil || info.Mode() != 0o640 {
		t.Fatalf("a new file: %v, %v", info, err)
	}

	_ = os.Chown("page", 1, 2) // if this is root
	must(t, os.Chmod("page", 0o604))
	reader, err := os.Open("page")
	must(t, err)
	defer reader.Close()
	must(t, Write("deep/link", []byte("new")))
	wantFiles(t, "a= deep= page=new")
	var before, after syscall.Stat_t
	must(t, syscall.Fstat(int(reader.Fd()), &before), syscall.Stat("page", &after))
	if after.Mode != before.Mode || after.Uid != before.Uid || after.Gid != before.Gid {
		t.Errorf("%+v became %+v", before, after)
	}
	if old, _ := io.ReadAll(reader); string(old) != "first" {
		t.Errorf("the old file was changed to %q, so a kill could tear it", old)
	}
}

func TestAFailedWriteChangesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, Write("page", []byte("old")))
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit), syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 5, Max: limit.Max}))
	long := []byte("too long")
	errs := []error{Write("page", long), Write("page2", long), overwrite("page", 3, long)}
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
	for i, err := range errs {
		if !strings.HasPrefix(fmt.Sprint(err), "write page") {
			t.Errorf("write %d: %v", i, err)
		}
	}
	wantFiles(t, "page=old")
}

func TestAFileThatCannotBeReplacedIsOverwritten(t *testing.T) {
	t.Chdir(t.TempDir())
	file, err := os.Create("nameless")
	must(t, err, os.Remove("nameless"))
	defer file.Close()
	path := fmt.Sprint("/proc/self/fd/", file.Fd())
	for _, content := range []string{"one", "and another", "last"} {
		must(t, Check(path), Write(path, []byte(content)))
		if got, _ := os.ReadFile(path); string(got) != content {
			t.Errorf("got %q, want %q", got, content)
		}
	}
	wantFiles(t, "")
}
