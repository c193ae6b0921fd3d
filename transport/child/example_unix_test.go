//go:build unix

package child_test

import (
	"context"
	"fmt"
	"io"
	"log"

	"github.com/speedtest/speedtest/transport/child"
)

// Here cat stands for a command that reaches a server, such as
// child.New("ssh", "-W", "%h:%p", "jump"). To run a test, give the dialer to a client.
func Example() {
	command, err := child.New("cat")
	if err != nil {
		log.Print(err)
		return
	}
	defer command.Wait()
	dialer, err := command.Dialer("") // the arguments have no %h or %p
	if err != nil {
		log.Print(err)
		return
	}
	line, err := dialer.Dial(context.Background())
	if err != nil {
		log.Print(err)
		return
	}
	defer line.Close()

	fmt.Fprint(line, "hello")
	reply := make([]byte, 5)
	_, err = io.ReadFull(line, reply)
	fmt.Println(string(reply), err)
	// Output: hello <nil>
}
