package proxy

import (
	"errors"
	"fmt"
	"io"
)

// The kinds of [Error], for [errors.Is].
var (
	// ErrUnreachable means that no connection to the proxy was made.
	ErrUnreachable = errors.New("is unreachable")
	// ErrPassword means that the user or password was wrong, or was needed and not given.
	ErrPassword = errors.New("wants a valid user and password")
	// ErrRefused means that the proxy's rules forbid the request, or that it hung up.
	ErrRefused = errors.New("refused")
	// ErrTarget means that the proxy works, and could not reach the target.
	ErrTarget = errors.New("cannot reach the target")
	// ErrNoUDP means that the proxy carries streams only.
	ErrNoUDP = errors.New("does not carry UDP")
	// ErrProtocol means that what answered is not a proxy of the URL's kind.
	ErrProtocol = errors.New("does not speak the protocol")
)

// An Error is a failure at a proxy. It matches both its Kind and its Err.
type Error struct {
	// Proxy is the URL, without credentials.
	Proxy string
	// Kind is one of this package's errors, and Err is the detail.
	Kind, Err error
}

func (e *Error) Error() string { return fmt.Sprintf("the proxy %s %v: %v", e.Proxy, e.Kind, e.Err) }

// Unwrap returns Kind and Err.
func (e *Error) Unwrap() []error { return []error{e.Kind, e.Err} }

func (p *Proxy) errorf(kind error, format string, args ...any) error {
	return &Error{p.String(), kind, fmt.Errorf(format, args...)}
}

var errHungUp = errors.New("it closed the connection without an answer")

// broken is the error of a handshake whose read or write failed.
func (p *Proxy) broken(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return p.errorf(ErrRefused, "%w", errHungUp)
	}
	return p.errorf(ErrRefused, "it broke off the handshake: %w", err)
}

func (p *Proxy) rejected() error {
	switch {
	case p.password != "":
		return p.errorf(ErrPassword, "the user or password is wrong")
	case p.user != "":
		return p.errorf(ErrPassword, "no password was given")
	}
	return p.errorf(ErrPassword, "its URL names no user")
}

func (p *Proxy) stillConnecting() error {
	return p.errorf(ErrTarget, "it took the request, and has not connected")
}
