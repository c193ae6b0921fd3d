package testbed

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
)

// RemoveRoute removes the route to the other end, so that sending there fails
// with ENETUNREACH. It returns a function that puts the route back.
func (n *Namespace) RemoveRoute() (restore func() error, err error) {
	routes, err := n.netlink.RouteList(nil, netlink.FAMILY_V4)
	if err != nil || len(routes) != 1 {
		return nil, errors.Join(err, fmt.Errorf("found %d routes to remove, not 1", len(routes)))
	}
	if err := n.netlink.RouteDel(&routes[0]); err != nil {
		return nil, fmt.Errorf("removing the route: %w", err)
	}
	return func() error { return n.netlink.RouteAdd(&routes[0]) }, nil
}
