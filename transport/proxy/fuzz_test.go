package proxy

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"unicode"
)

func FuzzReplies(f *testing.F) {
	f.Add([]byte(granted))
	f.Add([]byte("\x05\x02\x01\x00\x05\x00\x00\x03\x01x\x00\x01"))
	f.Add([]byte("\x00\x00\x00\x04" + strings.Repeat("x", 20)))
	f.Add([]byte("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nA: b\r\n\r\nearly"))
	p := must(New("socks5://me:password@host", Options{}))
	f.Fuzz(func(t *testing.T, reply []byte) {
		_, socksErr := p.request(t.Context(), struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(reply), io.Discard}, commandAssociate, nil)
		early, httpErr := p.readAnswer(bytes.NewReader(reply))
		for _, err := range []error{socksErr, httpErr} {
			if err != nil && (!errors.As(err, new(*Error)) || strings.ContainsFunc(err.Error(), unicode.IsControl)) {
				t.Errorf("the error is %T: %q", err, err)
			}
		}
		payload, _ := payloadOf(reply)
		if !bytes.Contains(reply, early) || !bytes.HasSuffix(reply, payload) {
			t.Errorf("got %q and %q", early, payload)
		}
	})
}
