package web

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/inert"
)

const (
	// maxExcerpt is the most characters of a front's text that an error quotes. It has
	// room for two fingerprints.
	maxExcerpt = 300
	// bodyWait is how long a front has to finish a refusal that it has begun.
	bodyWait = time.Second
)

// A StatusError is a front's answer that was not an upgrade to WebSocket.
type StatusError struct {
	// Code is the HTTP status.
	Code   int
	detail string
}

func (e *StatusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("the front answered %d %s", e.Code, http.StatusText(e.Code)))
	if e.detail == "" {
		return text
	}
	return text + ": " + e.detail
}

// A reachError is a failure below HTTP. Its text may quote the front's certificate.
type reachError struct {
	front string
	err   error
}

func (e *reachError) Error() string {
	return fmt.Sprintf("cannot reach the front %s: %s", e.front, excerpt(e.err.Error()))
}

func (e *reachError) Unwrap() error { return e.err }

// explain words a failed handshake, given what was seen of the answer and the rest of it.
func explain(err error, seen []byte, rest io.Reader, hangUp func()) error {
	if len(seen) == 0 {
		return fmt.Errorf("the front gave no HTTP answer: %w", err)
	}
	defer time.AfterFunc(bodyWait, hangUp).Stop()
	answer, malformed := http.ReadResponse(bufio.NewReader(io.MultiReader(bytes.NewReader(seen), rest)), nil) //nolint:bodyclose // that would read it all
	switch {
	case new(frame.Header).Decode(seen) == nil:
		return errors.New("that port is a speed test's own, and not a web front's: dial it as HOST:PORT, with no ws://")
	case malformed != nil:
		return fmt.Errorf("the front's answer is not HTTP, or is cut short or too long: it begins %q", beforeQuery(seen[:min(len(seen), 24)]))
	case answer.StatusCode == http.StatusSwitchingProtocols:
		return fmt.Errorf("the front's upgrade is not a valid WebSocket: %w", err)
	}
	return &StatusError{answer.StatusCode, excerpt(detail(answer))}
}

// detail returns where a redirect leads, or the front's own words, or the usual cause.
func detail(answer *http.Response) string {
	if to, err := answer.Location(); err == nil {
		// A redirect often repeats the request's query.
		return fmt.Sprintf("a redirect to %s, which is not followed", &url.URL{Scheme: to.Scheme, Host: to.Host, Path: to.Path})
	}
	switch code := answer.StatusCode; {
	case code == http.StatusBadGateway || code == http.StatusGatewayTimeout:
		return "it could not reach the server behind it"
	case code/100 == 2:
		return "that is a page, and not a speed test's WebSocket"
	case strings.HasPrefix(answer.Header.Get("Content-Type"), "text/plain"):
		text, _ := io.ReadAll(io.LimitReader(answer.Body, maxExcerpt+1)) // a part will do
		return strings.TrimSpace(beforeQuery(text))
	}
	return ""
}

// beforeQuery cuts a front's text where it might repeat the request's query.
func beforeQuery(text []byte) string {
	text, _, _ = bytes.Cut(text, []byte("?"))
	return string(text)
}

// excerpt makes a peer's text short, and safe on one line of a terminal.
func excerpt(text string) string {
	if runes := []rune(text); len(runes) > maxExcerpt {
		text = string(runes[:maxExcerpt]) + "…"
	}
	return inert.Text(text)
}
