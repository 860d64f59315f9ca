package network

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// A socketTable asks the kernel for sockets, as sock_diag(7) describes.
type socketTable struct{ conn *netlink.Conn }

func openSocketTable() (socketTable, error) {
	conn, err := dialKernel(unix.NETLINK_SOCK_DIAG)
	return socketTable{conn}, err
}

func (t socketTable) close() { t.conn.Close() }

// stateOf names a state. A socket that only receives datagrams is closed to the kernel, and listening to anyone else.
func stateOf(number uint8, datagrams bool) string {
	state := nameOf(socketStates[:], number)
	if datagrams && state == "closed" {
		return "listen"
	}
	return state
}

// each gives the sockets in a wanted state. The kernel does the filtering, and
// so skips its large table of connections when only listeners are wanted.
func (t socketTable) each(ctx context.Context, protocol string, wanted func(state string) bool, each func(*Connection)) error {
	var states uint32
	for number := uint8(1); int(number) < len(socketStates); number++ {
		if wanted(stateOf(number, protocol == "udp")) || protocol == "unix" && wanted(stateOf(number, true)) {
			states |= 1 << number
		}
	}
	if states == 0 {
		return nil
	}
	var c Connection
	ask := func(request []byte, parse func([]byte) error) error {
		binary.NativeEndian.PutUint32(request[4:], states)
		return dump(ctx, t.conn, unix.SOCK_DIAG_BY_FAMILY, request, func(data []byte) error {
			c = Connection{Protocol: protocol}
			err := parse(data)
			if err == nil && wanted(c.State) {
				each(&c)
			}
			return err
		})
	}
	if protocol == "unix" {
		const showName, showQueues, showUID = 0x01, 0x10, 0x40
		request := make([]byte, 24) // struct unix_diag_req
		request[0] = unix.AF_UNIX
		binary.NativeEndian.PutUint32(request[12:], showName|showQueues|showUID)
		return ask(request, c.parseUnix)
	}
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		request := make([]byte, 56) // struct inet_diag_req_v2
		if request[0], request[1] = family, unix.IPPROTO_TCP; protocol == "udp" {
			request[1] = unix.IPPROTO_UDP
		}
		if err := ask(request, c.parseInet); err != nil {
			return err
		}
	}
	return nil
}

var errShortSocket = errors.New("the kernel's record of a socket is too short")

// parseInet reads a struct inet_diag_msg.
func (c *Connection) parseInet(b []byte) error {
	if len(b) < 72 {
		return errShortSocket
	}
	address := func(at int) string {
		if b[0] == unix.AF_INET {
			return netip.AddrFrom4([4]byte(b[at:])).String()
		}
		return netip.AddrFrom16([16]byte(b[at:])).Unmap().String()
	}
	word := func(at int) uint32 { return binary.NativeEndian.Uint32(b[at:]) }
	c.State = stateOf(b[1], c.Protocol == "udp")
	c.LocalAddress, c.LocalPort = address(8), binary.BigEndian.Uint16(b[4:])
	if c.RemotePort = binary.BigEndian.Uint16(b[6:]); c.RemotePort != 0 {
		c.RemoteAddress = address(24)
	}
	c.ReceiveQueue, c.SendQueue = word(56), word(60)
	if c.inode = word(68); c.inode != 0 { // without one the UID reads 0, which is not root
		c.uid = new(word(64))
	}
	return nil
}

// parseUnix reads a struct unix_diag_msg and its attributes.
func (c *Connection) parseUnix(b []byte) error {
	const size, name, queues, uid = 16, 0, 4, 7
	if len(b) < size {
		return errShortSocket
	}
	c.inode = binary.NativeEndian.Uint32(b[4:])
	attributes, err := netlink.UnmarshalAttributes(b[size:])
	for _, a := range attributes {
		switch {
		case a.Type == name && len(a.Data) > 0 && a.Data[0] == 0: // an abstract name
			c.LocalAddress = string(bytes.ReplaceAll(a.Data, []byte{0}, []byte("@")))
		case a.Type == name:
			c.LocalAddress = unix.ByteSliceToString(a.Data)
		case a.Type == queues && len(a.Data) >= 8:
			c.ReceiveQueue, c.SendQueue = binary.NativeEndian.Uint32(a.Data), binary.NativeEndian.Uint32(a.Data[4:])
		case a.Type == uid && len(a.Data) >= 4:
			c.uid = new(binary.NativeEndian.Uint32(a.Data))
		}
	}
	c.State = stateOf(b[2], b[1] == unix.SOCK_DGRAM && c.LocalAddress != "")
	return err
}
