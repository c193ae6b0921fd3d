package main

import (
	"bytes"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const keyVariable = "SPEEDTEST_KEY"

// keyFlags is embedded by each subcommand that takes a shared key. No flag
// holds the key itself, because arguments show in the process list.
type keyFlags struct {
	KeyFile string `placeholder:"FILE" help:"Read the shared key from FILE instead of $$SPEEDTEST_KEY."`
}

// key returns the shared key, or nil if there is none.
func (f keyFlags) key() ([]byte, error) { return readSecret("--key-file", f.KeyFile, keyVariable) }

// readSecret reads the file that a flag names, or else a variable, and returns nil if
// there is neither. A byte-order mark and final line breaks, which editors add, are dropped.
func readSecret(flag, path, variable string) (secret []byte, err error) {
	if path == "" {
		secret = []byte(os.Getenv(variable))
	} else if secret, err = readSmallFile(flag, path); err != nil {
		return nil, err
	}
	switch secret = bytes.TrimRight(secret, "\r\n"); {
	case len(secret) > 0:
		return secret, nil
	case path != "":
		return nil, usagef("%s: %s is empty", flag, path)
	}
	return nil, nil
}

// readSmallFile reads the key or certificates that a flag names, as UTF-8 if
// they start with a byte-order mark and otherwise as they are.
func readSmallFile(flag, path string) ([]byte, error) {
	const limit = 1 << 20
	file, err := os.Open(path)
	if err != nil {
		return nil, usagef("%s: %w", flag, err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), limit+1))
	if err != nil {
		return nil, usagef("%s: %w", flag, err)
	}
	if len(content) > limit {
		return nil, usagef("%s: %s is larger than %d MiB", flag, path, limit>>20)
	}
	return content, nil
}
