package hostport

import (
	"net"
	"testing"
)

// Whatever parses has a host and a port, in a spelling that parses to itself.
func FuzzParse(f *testing.F) {
	for _, address := range []string{"Example.com", "a:080", "::1", "[::FFFF:192.0.2.1]:1", "[fe80::1%eth0]", "5201"} {
		f.Add(address)
	}
	f.Fuzz(func(t *testing.T, address string) {
		parsed, err := Parse(address)
		if err != nil {
			return
		}
		host, port, err := net.SplitHostPort(parsed)
		if again, _ := Parse(parsed); err != nil || host == "" || port == "" || port[0] == '0' || again != parsed {
			t.Errorf("%q is %q, and then %q: %v", address, parsed, again, err)
		}
	})
}
