package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode"
)

// shellSyntax is what a shell would act on outside quotes.
const shellSyntax = "|&;<>$`"

// splitWords splits a line as a POSIX shell does, at spaces outside quotes, and expands
// nothing. A character of refused is an error unless it is quoted. On Windows, a
// backslash is part of a path. No error quotes the line, which may hold a password.
func splitWords(line, refused string) (words []string, err error) {
	var word strings.Builder
	var quote rune
	begun, escaped := false, false
	for _, r := range line + " " {
		switch {
		case escaped:
			if escaped = false; quote == '"' && !strings.ContainsRune("\"\\$`\n", r) {
				word.WriteRune('\\')
			}
			if r == '\n' {
				continue
			}
			word.WriteRune(r)
		case r == '\\' && quote != '\'' && !os.IsPathSeparator('\\'):
			escaped = true
			continue
		case quote != 0 && r == quote:
			quote = 0
		case quote != 0:
			word.WriteRune(r)
		case r == '\'' || r == '"':
			quote = r
		case strings.ContainsRune(refused, r):
			return nil, fmt.Errorf("no shell reads the command, so %c would do nothing: quote it, or use sh -c '...'", r)
		case unicode.IsSpace(r):
			if begun {
				words = append(words, word.String())
			}
			word.Reset()
			begun = false
			continue
		default:
			word.WriteRune(r)
		}
		begun = true
	}
	if begun {
		return nil, errors.New("it ends inside quotes, or with a backslash")
	}
	return words, nil
}
