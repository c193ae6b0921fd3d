package child

import (
	"io"
	"os"
	"os/exec"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// A group is a job object, whose processes the system ends when its handle is closed.
type group struct{ job windows.Handle }

func startGroup(cmd *exec.Cmd) (*group, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	g := &group{job}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err == nil {
		// Out of Ctrl-C's reach, so that a test has the time to tell its server.
		cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
		err = cmd.Start()
	}
	if err == nil {
		if err = g.add(cmd.Process); err != nil {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		}
	}
	if err != nil {
		g.release()
		return nil, err
	}
	return g, nil
}

func (g *group) add(p *os.Process) (err error) {
	if gone := p.WithHandle(func(handle uintptr) { err = windows.AssignProcessToJobObject(g.job, windows.Handle(handle)) }); gone != nil {
		return gone
	}
	return err
}

func (g *group) terminate() { g.kill() }
func (g *group) kill()      { _ = windows.TerminateJobObject(g.job, 1) }
func (g *group) release()   { _ = windows.CloseHandle(g.job) }

// shareTerminal has nothing to do: any process may use its console.
func (*group) shareTerminal(chan struct{}, <-chan struct{}, <-chan struct{}) {}

// connect gives cmd its stdin and stdout, and returns our end and a function to call
// once cmd has started.
func connect(cmd *exec.Cmd) (_ io.ReadWriteCloser, release func(), err error) {
	stdin, w, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	r, stdout, err := os.Pipe()
	if err != nil {
		pipes{stdin, w}.Close()
		return nil, nil, err
	}
	cmd.Stdin, cmd.Stdout = stdin, stdout
	return pipes{r, w}, func() { pipes{stdin, stdout}.Close() }, nil
}

type pipes struct {
	io.ReadCloser
	io.WriteCloser
}

func (p pipes) Close() error {
	defer p.ReadCloser.Close()
	return p.WriteCloser.Close()
}
