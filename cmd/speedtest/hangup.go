package main

import (
	"os"
	"os/signal"
	"syscall"
)

// outliveReaders makes a write to a closed stdout or stderr an error, where it would end
// the process. Unlike an ignored signal, this is not passed on to child processes.
func outliveReaders() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }
