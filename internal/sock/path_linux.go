package sock

import (
	"math"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/speedtest/speedtest/stats"
)

// TCPPath returns the kernel's figures for a TCP connection since it was
// opened. It returns nil if c is anything else, is closed, or has none.
func TCPPath(c syscall.Conn) *stats.Path {
	info, congestion := tcpInfo(c)
	if info == nil {
		return nil
	}
	path := pathOf(info)
	path.Congestion = congestion
	return path
}

// StateOf returns nil where [TCPPath] does.
func StateOf(c syscall.Conn) *TCPState {
	info, congestion := tcpInfo(c)
	if info == nil {
		return nil
	}
	// Bytes_sent would count again each segment that this host's own queue had no room for.
	inFlight := max(int64(Queued(c))-int64(info.Notsent_bytes), 0)
	return &TCPState{
		Held:       heldBy(c, info),
		Congestion: congestion, Retransmits: int64(info.Total_retrans), Acked: int64(info.Bytes_acked),
		Window: int64(info.Snd_cwnd) * int64(info.Snd_mss), PeerWindow: int64(info.Snd_wnd),
		RTT: microseconds(uint64(info.Rtt)), RTTVariation: microseconds(uint64(info.Rttvar)),
		MSS: int(info.Snd_mss), PathMTU: int(info.Pmtu), Reordered: int(info.Reord_seen),
		Transmitted: int64(info.Bytes_acked) + inFlight, Sacked: inFlight * int64(info.Sacked) / int64(max(info.Unacked, 1)), Needless: int64(info.Dsack_dups),
	}
}

// heldBy goes by the segments that have come, which count too much if they were short or came
// twice, and by the memory that the socket holds, which is nothing if there is no gap.
func heldBy(c syscall.Conn, info *unix.TCPInfo) int64 {
	if info.Rcv_ooopack == 0 {
		return 0
	}
	memory, _ := MemoryInfo(c, unix.SK_MEMINFO_RMEM_ALLOC)
	size := int64(info.Rcv_mss)
	return min(max(int64(info.Data_segs_in)*size-int64(info.Bytes_received), 0), int64(info.Rcv_ooopack)*size, int64(memory))
}

// MemoryInfo returns one of the counters of SO_MEMINFO.
func MemoryInfo(c syscall.Conn, counter int) (value uint32, known bool) {
	var info [unix.SK_MEMINFO_VARS]uint32
	err := control(c, func(fd descriptor) error {
		size := uint32(unsafe.Sizeof(info))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
			uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
		known = errno == 0
		return nil
	})
	return info[counter], known && err == nil
}

func tcpInfo(c syscall.Conn) (known *unix.TCPInfo, congestion string) {
	_ = control(c, func(fd descriptor) error { // known stays nil
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		// gVisor leaves a connection's segment size blank, and its counts too.
		if err != nil || info.Snd_mss == 0 && info.State != unix.BPF_TCP_LISTEN {
			return err
		}
		known = info
		congestion, err = unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION)
		return err
	})
	return known, congestion
}

func pathOf(info *unix.TCPInfo) *stats.Path {
	path := &stats.Path{
		Protocol:    "tcp",
		Retransmits: int64(info.Total_retrans),
		Segments:    int64(info.Data_segs_out),
		RTT:         microseconds(uint64(info.Rtt)),
		Window:      int64(info.Snd_cwnd) * int64(info.Snd_mss),
	}
	// The count has 32 bits, and the bytes tell how often it has wrapped.
	path.Segments += max(int64(info.Bytes_sent/uint64(max(info.Snd_mss, 1)))-path.Segments+1<<31, 0) >> 32 << 32
	if info.Min_rtt != math.MaxUint32 { // its value before the first sample
		path.MinRTT = microseconds(uint64(info.Min_rtt))
	}
	// Kernels before 4.10 leave these times zero. Bytes_sent came later still,
	// so either figure shows that they are kept.
	if info.Busy_time > 0 || info.Bytes_sent > 0 {
		path.Busy = new(microseconds(info.Busy_time))
		path.ReceiveWindowLimited = new(microseconds(info.Rwnd_limited))
		path.SendBufferLimited = new(microseconds(info.Sndbuf_limited))
	}
	return path
}

func microseconds(n uint64) time.Duration { return time.Duration(n) * time.Microsecond }
