// Package netsim is a seeded model of a bad network path, for use in-process.
//
// A [Path] has two [Link] values, one for each direction, and yields stream and
// datagram lines that share them. It needs no privilege, runs in real time or
// inside [testing/synctest], and counts exactly what it did.
//
//	link := netsim.Link{Delay: 50 * time.Millisecond, Rate: 10 * stats.MbitPerSecond}
//	path, err := netsim.New(netsim.Config{Up: link, Down: link})
//	listener, dialer := path.Listen()
//
// A stream line is reliable and has no congestion control. A lost segment
// arrives a round trip late and a reordered one ReorderDelay late, and either
// holds up the bytes behind it. Corrupt does flip bits, as a faulty tunnel
// would.
//
// [Path.SetLinks] and [Path.Rebind] change a path while it is in use.
//
// Virtual time passes only while every goroutine is blocked. So inside a
// bubble, create the Path there, give a Rate to a link that carries an unpaced
// stream, and pace datagrams, whose writes never block.
package netsim
