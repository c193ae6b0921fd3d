// Package netsim simulates a slow or lossy network path inside one process.
//
// A [Path] has one [Link] for each direction. It creates stream and datagram
// connections, called lines, which all share those two links. A Path needs no
// privileges, runs in real time or inside [testing/synctest], and counts exactly
// what it did to the traffic. Its random choices come from a seed.
//
//	link := netsim.Link{Delay: 50 * time.Millisecond, Rate: 10 * stats.MbitPerSecond}
//	path, err := netsim.New(netsim.Config{Up: link, Down: link})
//	listener, dialer := path.Listen()
//
// A stream line is reliable and has no congestion control. A lost segment
// arrives one round trip late, and a reordered segment arrives ReorderDelay late.
// Both hold up the bytes behind them. Corrupt flips bits even on a stream, as a
// faulty tunnel would.
//
// [Path.SetLinks] and [Path.Rebind] change a path while it is in use.
//
// Under testing/synctest, time passes only while every goroutine is blocked, so
// every sender must block. Give a Rate to any link that carries an unpaced stream,
// and pace datagrams, because their writes never block. Create the Path inside
// the synctest bubble.
package netsim
