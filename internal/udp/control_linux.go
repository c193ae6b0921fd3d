package udp

import (
	"encoding/binary"
	"net/netip"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The sums of CMSG_SPACE on a 64-bit kernel, which needs the most.
const (
	receiveControlSize = 32 + 40 + 32 + 24 + 24 // IP_PKTINFO, IPV6_PKTINFO, SCM_TIMESTAMPNS, UDP_GRO, IP_RECVFRAGSIZE
	sendControlSize    = 40 + 24 + 24           // IPV6_PKTINFO, IPV6_TCLASS, UDP_SEGMENT
)

// parseControl reads the control messages that the kernel wrote to b.
func parseControl(b []byte) (r received) {
	for len(b) >= unix.SizeofCmsghdr {
		header := (*unix.Cmsghdr)(unsafe.Pointer(&b[0]))
		size := int(header.Len)
		if size < unix.SizeofCmsghdr || size > len(b) {
			break
		}
		r.note(header.Level, header.Type, b[unix.SizeofCmsghdr:size])
		b = b[min(unix.CmsgSpace(size-unix.SizeofCmsghdr), len(b)):]
	}
	return r
}

func (r *received) note(level, kind int32, data []byte) {
	native := binary.NativeEndian
	switch {
	case level == unix.IPPROTO_UDP && kind == unix.UDP_GRO && len(data) == 4:
		r.segment = int(native.Uint32(data))
	case level == unix.IPPROTO_IP && kind == unix.IP_RECVFRAGSIZE && len(data) == 4:
		r.maxWhole = int(native.Uint32(data)) - ipv4Header - udpHeader
	case level == unix.IPPROTO_IPV6 && kind == unix.IPV6_RECVFRAGSIZE && len(data) == 4:
		r.maxWhole = int(native.Uint32(data)) - ipv6Header - udpHeader
	case level == unix.SOL_SOCKET && kind == unix.SCM_TIMESTAMPNS:
		r.stamp = parseStamp(data, time.Nanosecond)
	case level == unix.SOL_SOCKET && kind == unix.SCM_TIMESTAMP:
		r.stamp = parseStamp(data, time.Microsecond)
	case level == unix.IPPROTO_IP && kind == unix.IP_PKTINFO && len(data) == unix.SizeofInet4Pktinfo:
		// Spec_dst is an address of ours even for a broadcast, but is blank
		// for a datagram that was queued before the option was set.
		info := (*unix.Inet4Pktinfo)(unsafe.Pointer(&data[0]))
		if r.local = netip.AddrFrom4(info.Spec_dst); r.local.IsUnspecified() {
			r.local = netip.AddrFrom4(info.Addr)
		}
	case level == unix.IPPROTO_IPV6 && kind == unix.IPV6_PKTINFO && len(data) == unix.SizeofInet6Pktinfo:
		info := (*unix.Inet6Pktinfo)(unsafe.Pointer(&data[0]))
		if addr := netip.AddrFrom16(info.Addr); !addr.Is4In6() && !addr.IsMulticast() {
			r.local = withZone(addr, info.Ifindex)
		}
	}
}

// parseStamp returns the nanoseconds in a pair of seconds and smaller units, or 0.
func parseStamp(data []byte, unit time.Duration) int64 {
	switch native := binary.NativeEndian; len(data) {
	case 16:
		return int64(native.Uint64(data))*int64(time.Second) + int64(native.Uint64(data[8:]))*int64(unit)
	case 8: // read unsigned, 32 bits last beyond 2038
		return int64(native.Uint32(data))*int64(time.Second) + int64(native.Uint32(data[4:]))*int64(unit)
	}
	return 0
}

// appendControl adds a control message within the capacity of b.
func appendControl[T any](b []byte, level, kind int32, value T) []byte {
	start, size := len(b), int(unsafe.Sizeof(value))
	b = b[:start+unix.CmsgSpace(size)]
	header := (*unix.Cmsghdr)(unsafe.Pointer(&b[start]))
	header.Level, header.Type = level, kind
	header.SetLen(unix.CmsgLen(size))
	*(*T)(unsafe.Pointer(&b[start+unix.SizeofCmsghdr])) = value
	return b
}

// prepare encodes the peer and the TOS for the kernel.
func (w *Writer) prepare() {
	w.batch.nameLen = w.batch.name.set(w.peer.Addr)

	b := w.control[:0]
	switch local := w.peer.Local; {
	case local.Is4():
		b = appendControl(b, unix.IPPROTO_IP, unix.IP_PKTINFO, unix.Inet4Pktinfo{Spec_dst: local.As4()})
	case local.Is6():
		b = appendControl(b, unix.IPPROTO_IPV6, unix.IPV6_PKTINFO, unix.Inet6Pktinfo{Addr: local.As16(), Ifindex: zoneIndex(local)})
	}
	switch {
	case !w.hasTOS:
	case w.conn.remote.Is4() || w.peer.Addr.Addr().Is4():
		b = appendControl(b, unix.IPPROTO_IP, unix.IP_TOS, int32(w.tos))
	default:
		b = appendControl(b, unix.IPPROTO_IPV6, unix.IPV6_TCLASS, int32(w.tos))
	}
	w.control = b
}
