package transcript

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// encode returns compact JSON in which each character that could act on a terminal is
// an escape. Unlike replacing them, that gives a parser the text as it was sent.
func encode(value any) []byte {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil { // a peer's figures may add up to infinity
		return encode(map[string]string{"error": err.Error()})
	}
	out := make([]byte, 0, buffer.Len())
	for _, r := range string(bytes.TrimSpace(buffer.Bytes())) {
		if unicode.IsPrint(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

// maxIndent keeps a peer's deeply nested JSON from growing with the square of its size.
const maxIndent = 12

// indent lays compact JSON out as iperf3 does, for scripts that read it by the line. A tab
// follows each key, and only objects break lines.
func indent(compact []byte) (out []byte) {
	var open []byte // the brackets that are not yet closed
	newLine := func() {
		out = append(append(out, '\n'), bytes.Repeat([]byte{'\t'}, min(len(open), maxIndent))...)
	}
	inString, escaped := false, false
	for i, c := range compact {
		if inString {
			inString, escaped = escaped || c != '"', !escaped && c == '\\'
			out = append(out, c)
			continue
		}
		if c == '}' || c == ']' {
			if open = open[:len(open)-1]; c == '}' {
				newLine()
			}
		}
		switch out = append(out, c); c {
		case '"':
			inString = true
		case ':':
			out = append(out, '\t')
		case '{', '[':
			if open = append(open, c); c == '{' && compact[i+1] != '}' {
				newLine()
			}
		case ',':
			if open[len(open)-1] == '{' {
				newLine()
			} else {
				out = append(out, ' ')
			}
		}
	}
	return out
}
