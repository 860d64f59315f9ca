package network

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxHops       = 30
	maxSilentHops = 5
	hopPatience   = time.Second
)

// trace sends UDP packets that live one hop longer each. It needs no
// privilege: the kernel hands a socket the ICMP errors that its packets cause.
func trace(ctx context.Context, to netip.AddrPort) (hops []Hop, reached bool, err error) {
	for number, silent := 1, 0; number <= maxHops && silent < maxSilentHops && ctx.Err() == nil; number++ {
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < 2*hopPatience {
			break // the hops so far are worth more than a timeout
		}
		hop, passed, err := probeHop(to, number)
		if err != nil {
			return nil, false, err
		}
		if hops, silent = append(hops, hop), silent+1; hop.Address == "" {
			continue
		}
		if silent = 0; !passed {
			return hops, hop.Problem == "", nil
		}
	}
	return hops, false, ctx.Err()
}

// probeHop also reports whether the hop is one that passes packets on.
func probeHop(to netip.AddrPort, number int) (hop Hop, passed bool, err error) {
	hop.Number = number
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	if err != nil {
		return hop, false, err
	}
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return hop, false, err
	}
	level, ttl, wantErrors := unix.SOL_IP, unix.IP_TTL, unix.IP_RECVERR
	if to.Addr().Is6() {
		level, ttl, wantErrors = unix.SOL_IPV6, unix.IPV6_UNICAST_HOPS, unix.IPV6_RECVERR
	}
	var optionErr error
	err = raw.Control(func(fd uintptr) {
		optionErr = errors.Join(unix.SetsockoptInt(int(fd), level, ttl, number), unix.SetsockoptInt(int(fd), level, wantErrors, 1))
	})
	sent := time.Now()
	if err = errors.Join(err, optionErr, conn.SetReadDeadline(sent.Add(hopPatience))); err != nil {
		return hop, false, err
	}
	if _, err := conn.Write(nil); err != nil {
		return hop, false, err
	}

	control, size, from := make([]byte, 256), 0, to.Addr()
	err = raw.Read(func(fd uintptr) (done bool) {
		var none error
		if _, size, _, _, none = unix.Recvmsg(int(fd), nil, control, unix.MSG_ERRQUEUE); none != nil {
			size = 0
			_, _, none = unix.Recvfrom(int(fd), make([]byte, 1), 0) // a service may answer instead
		}
		return none == nil
	})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return hop, false, nil
	}
	if report, ok := parseICMPReport(control[:size]); ok {
		from, passed = report.from, report.timeExceeded
		if !passed && (report.errno != unix.ECONNREFUSED || from != plain(to.Addr())) { // a closed port is the target's answer
			hop.Problem = report.errno.Error()
		}
	}
	hop.Address, hop.Duration = from.String(), new(millisecondsSince(sent))
	return hop, passed, err
}

type icmpReport struct {
	from         netip.Addr
	errno        unix.Errno
	timeExceeded bool
}

// parseICMPReport reads a struct sock_extended_err, and the sender's address after it.
func parseICMPReport(control []byte) (r icmpReport, ok bool) {
	messages, _ := unix.ParseSocketControlMessage(control)
	for _, m := range messages {
		const sender = 16
		switch b := m.Data; {
		case len(b) >= sender+unix.SizeofSockaddrInet4 && b[4] == unix.SO_EE_ORIGIN_ICMP:
			r.from, r.timeExceeded = netip.AddrFrom4([4]byte(b[sender+4:])), b[5] == 11
		case len(b) >= sender+unix.SizeofSockaddrInet6 && b[4] == unix.SO_EE_ORIGIN_ICMP6:
			r.from, r.timeExceeded = netip.AddrFrom16([16]byte(b[sender+8:])), b[5] == 3
		default:
			continue
		}
		r.errno = unix.Errno(binary.NativeEndian.Uint32(m.Data))
		return r, true
	}
	return r, false
}
