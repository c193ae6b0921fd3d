package transport

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

func TestSelfSignedFileIsMadeOnce(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	path := filepath.Join(dir, "pem")
	pins := make([]string, 16)
	var racing sync.WaitGroup
	for i := range pins {
		racing.Go(func() {
			cert, err := SelfSignedFile(path)
			if pins[i] = Fingerprint(cert); err != nil || cert.Leaf.NotAfter.Year() != 9999 {
				t.Errorf("it failed or will expire: %v", err)
			}
		})
	}
	racing.Wait()
	if files, _ := os.ReadDir(dir); len(slices.Compact(pins)) != 1 || len(files) != 1 {
		t.Errorf("pins %v in %v", pins, files)
	}
	if info, err := os.Stat(path); err != nil || runtime.GOOS != "windows" && info.Mode() != 0o600 {
		t.Errorf("%v, %v", info, err)
	}
}

func TestSelfSignedFileLeavesADamagedFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pem")
	for _, damaged := range []string{"", "-----BEGIN CERTIFICATE-----\nMIIB"} {
		if err := os.WriteFile(path, []byte(damaged), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := SelfSignedFile(path)
		if left, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), path+" is damaged") || string(left) != damaged {
			t.Errorf("%v, and it left %q", err, left)
		}
	}
}
