package testbed

import (
	"fmt"
	"os"
)

// dropFragments makes the namespace discard every IP fragment that reaches it,
// by leaving it no memory for reassembly. That works with either back end, and
// needs no firewall.
func (n *Namespace) dropFragments() error {
	return n.do(func() error {
		// The kernel refuses a high threshold that is below the low one.
		for _, name := range []string{"ipfrag_low_thresh", "ipfrag_high_thresh"} {
			if err := os.WriteFile("/proc/sys/net/ipv4/"+name, []byte("0"), 0); err != nil {
				return fmt.Errorf("dropping fragments needs a writable /proc/sys: %w", err)
			}
		}
		return nil
	})
}
