// Package inert keeps a peer's text from acting on a terminal or a log.
package inert

import (
	"strings"
	"unicode"
)

// Text replaces each character that is not printable, line breaks included.
func Text(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
