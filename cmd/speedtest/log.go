package main

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
)

// newLogger returns a logger of a service's one format, which is slog's text. It
// formats only the records that admit lets through.
func newLogger(out *spool, admit func() bool) *slog.Logger {
	var w io.Writer = out
	var options slog.HandlerOptions
	// A shell that systemd started passes the variable on, but not the socket.
	if info := stat(out.w); os.Getenv("JOURNAL_STREAM") != "" && info != nil && info.Mode()&os.ModeSocket != 0 {
		w = journal{out}
		options.ReplaceAttr = func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		}
	}
	return slog.New(gatedHandler{slog.NewTextHandler(w, &options), admit})
}

type gatedHandler struct {
	slog.Handler
	admit func() bool
}

func (h gatedHandler) Handle(ctx context.Context, r slog.Record) error {
	if !h.admit() {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

func (h gatedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return gatedHandler{h.Handler.WithAttrs(attrs), h.admit}
}

func (h gatedHandler) WithGroup(name string) slog.Handler {
	return gatedHandler{h.Handler.WithGroup(name), h.admit}
}

// A journal gives each record the priority of its level, as in sd-daemon(3).
type journal struct{ w io.Writer }

func (j journal) Write(record []byte) (int, error) {
	level, _, _ := bytes.Cut(record, []byte(" "))
	priority := map[string]string{"level=WARN": "<4>", "level=ERROR": "<3>"}[string(level)]
	_, err := j.w.Write(append([]byte(priority), record...))
	return len(record), err
}
