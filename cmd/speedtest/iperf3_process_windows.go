package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/windows"
)

func isDaemon() bool     { return false }
func startDaemon() error { return errors.New("-D (--daemon) is not supported on Windows") }
func tellStarter(error)  {}

func isRunning(pid int) bool {
	process, err := os.FindProcess(pid)
	return err == nil && process.Release() == nil
}

func systemInfo() string {
	host, _ := os.Hostname() // it is only a label
	v := windows.RtlGetVersion()
	return fmt.Sprintf("Windows %s %d.%d %d %s", host, v.MajorVersion, v.MinorVersion, v.BuildNumber, runtime.GOARCH)
}
