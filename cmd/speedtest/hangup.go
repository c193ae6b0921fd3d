package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// untilHangup returns a context that the loss of the terminal interrupts, except under
// nohup. A second SIGHUP does nothing: both the shell and the kernel may send one.
func untilHangup(ctx context.Context) context.Context {
	if signal.Ignored(syscall.SIGHUP) {
		return ctx
	}
	ctx, cancel := context.WithCancelCause(ctx)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		<-hangups
		outliveReaders() // the rest of a pipeline has had the signal too
		cancel(errInterrupted)
	}()
	return ctx
}

// outliveReaders makes a write to a closed stdout or stderr an error, where it would end
// the process. Unlike an ignored signal, this is not passed on to child processes.
func outliveReaders() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }
