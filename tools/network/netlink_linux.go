package network

import (
	"cmp"
	"context"
	"encoding"
	"encoding/binary"
	"fmt"
	"maps"
	"math/bits"
	"net"
	"slices"
	"strconv"

	"github.com/jsimonetti/rtnetlink/v2"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"fleetmcp/tools/tool"
)

// dialKernel opens a netlink socket. Its buffer is the most that the kernel
// puts in one reply of a dump.
func dialKernel(family int) (*netlink.Conn, error) {
	return netlink.Dial(family, &netlink.Config{MessageBufferSize: 32 << 10})
}

// dump hands over the entries of one of the kernel's tables as they arrive.
func dump(ctx context.Context, conn *netlink.Conn, kind netlink.HeaderType, request []byte, each func([]byte) error) error {
	if _, err := conn.Send(netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request | netlink.Dump}, Data: request}); err != nil {
		return err
	}
	for message, err := range conn.ReceiveIter() {
		if err = cmp.Or(err, ctx.Err()); err == nil && message.Header.Type != netlink.Done {
			err = each(message.Data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// dumpAs decodes each entry of a routing table as an M. An empty request asks for every family.
func dumpAs[M any, P interface {
	*M
	encoding.BinaryUnmarshaler
}](ctx context.Context, conn *netlink.Conn, kind netlink.HeaderType, requestSize int, each func(*M)) error {
	return dump(ctx, conn, kind, make([]byte, requestSize), func(data []byte) error {
		var message M
		if err := P(&message).UnmarshalBinary(data); err != nil {
			return fmt.Errorf("reading the kernel's network tables: %w", err)
		}
		each(&message)
		return nil
	})
}

func (n *Network) readKernel(ctx context.Context, args networkArgs) error {
	conn, err := dialKernel(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer conn.Close()
	var links []*rtnetlink.LinkMessage
	names := map[uint32]string{}
	err = dumpAs(ctx, conn, unix.RTM_GETLINK, unix.SizeofIfInfomsg, func(m *rtnetlink.LinkMessage) {
		if m.Attributes != nil {
			links, names[m.Index] = append(links, m), m.Attributes.Name
		}
	})
	if err != nil {
		return err
	}
	chosen := func(index uint32) bool { return args.Interface.Matches(names[index]) }
	if links = slices.DeleteFunc(links, func(m *rtnetlink.LinkMessage) bool { return !chosen(m.Index) }); len(links) == 0 {
		return tool.Failed("interface_not_found", "this host has no interface %.80q%s", args.Interface, tool.Suggest(string(args.Interface), slices.Sorted(maps.Values(names))))
	}

	if args.wants("interfaces") {
		addresses := map[uint32][]string{}
		err = dumpAs(ctx, conn, unix.RTM_GETADDR, unix.SizeofIfAddrmsg, func(m *rtnetlink.AddressMessage) {
			if a := m.Attributes; a != nil && isIP(int(m.Family)) {
				// With a peer, Address is the peer's and Local ours.
				addresses[m.Index] = append(addresses[m.Index], fmt.Sprint(cmp.Or(ipText(a.Local), ipText(a.Address)), "/", m.PrefixLength))
			}
		})
		for _, m := range links {
			add(n, "interfaces", &n.Interfaces, describeLink(m, addresses[m.Index], names))
		}
	}
	if err == nil && args.wants("routes") {
		n.Routes = []Route{}
		err = dumpAs(ctx, conn, unix.RTM_GETROUTE, unix.SizeofRtMsg, func(m *rtnetlink.RouteMessage) {
			for _, hop := range nextHops(m) {
				if chosen(hop.Hop.IfIndex) {
					add(n, "routes", &n.Routes, describeRoute(m, hop, names))
				}
			}
		})
	}
	if err == nil && args.wants("neighbours") {
		n.Neighbours = []Neighbour{}
		err = dump(ctx, conn, unix.RTM_GETNEIGH, make([]byte, unix.SizeofNdMsg), func(data []byte) error {
			var m rtnetlink.NeighMessage
			// The library cannot decode the entries of tunnels, which are NOARP like those of multicast.
			const stateAt = 8
			if len(data) < unix.SizeofNdMsg || !isIP(int(data[0])) || binary.NativeEndian.Uint16(data[stateAt:])&^unix.NUD_NOARP == 0 {
				return nil
			}
			err := m.UnmarshalBinary(data)
			if err == nil && m.Attributes != nil && chosen(m.Index) {
				states := [...]string{"incomplete", "reachable", "stale", "delay", "probe", "failed", "noarp", "permanent"}
				add(n, "neighbours", &n.Neighbours, Neighbour{
					Address: ipText(m.Attributes.Address), Interface: names[m.Index],
					MAC: m.Attributes.LLAddress.String(), State: states[min(bits.TrailingZeros16(m.State), len(states)-1)],
				})
			}
			return err
		})
	}
	return err
}

func isIP(family int) bool { return family == unix.AF_INET || family == unix.AF_INET6 }

func ipText(ip net.IP) string {
	if len(ip) == 0 {
		return ""
	}
	return ip.String()
}

func describeLink(m *rtnetlink.LinkMessage, addresses []string, names map[uint32]string) Interface {
	a := m.Attributes
	i := Interface{Name: a.Name, State: "up", MTU: a.MTU, Addresses: addresses}
	if m.Flags&unix.IFF_UP == 0 {
		i.State = "down"
	} else if m.Flags&unix.IFF_RUNNING == 0 {
		i.State = "no-carrier"
	}
	if m.Flags&unix.IFF_LOOPBACK == 0 {
		i.MAC = a.Address.String()
	}
	if a.Info != nil {
		i.Kind = a.Info.Kind
	}
	if a.Master != nil {
		i.Master = names[*a.Master]
	}
	if s := a.Stats64; s != nil {
		i.Received, i.Sent = &Traffic{s.RXBytes, s.RXPackets, s.RXErrors, s.RXDropped}, &Traffic{s.TXBytes, s.TXPackets, s.TXErrors, s.TXDropped}
	}
	return i
}

// nextHops returns none for what is not a route that someone set: the kernel's
// table of its own addresses, and its cache.
func nextHops(m *rtnetlink.RouteMessage) []rtnetlink.NextHop {
	switch a := &m.Attributes; {
	case !isIP(int(m.Family)), m.Table == unix.RT_TABLE_LOCAL, m.Flags&unix.RTM_F_CLONED != 0:
		return nil
	case len(a.Multipath) > 0:
		return a.Multipath
	default:
		return []rtnetlink.NextHop{{Hop: rtnetlink.RTNextHop{IfIndex: a.OutIface}, Gateway: a.Gateway, Via: a.Via}}
	}
}

func describeRoute(m *rtnetlink.RouteMessage, hop rtnetlink.NextHop, names map[uint32]string) Route {
	a, unspecified := &m.Attributes, "0.0.0.0"
	if m.Family == unix.AF_INET6 {
		unspecified = "::"
	}
	r := Route{
		Destination: cmp.Or(ipText(a.Dst), unspecified) + "/" + strconv.Itoa(int(m.DstLength)),
		Interface:   names[hop.Hop.IfIndex], Gateway: ipText(hop.Gateway), Source: ipText(a.Src), Metric: a.Priority,
		Type: nameOf(routeTypes[:], m.Type), Protocol: nameOf(routeProtocols[:], m.Protocol),
	}
	if hop.Via != nil {
		r.Gateway = ipText(hop.Via.Addr)
	}
	if m.Type == unix.RTN_UNICAST {
		r.Type = ""
	}
	if m.Table != unix.RT_TABLE_MAIN {
		r.Table = a.Table
	}
	return r
}

var routeTypes = [...]string{
	unix.RTN_LOCAL: "local", unix.RTN_BROADCAST: "broadcast", unix.RTN_ANYCAST: "anycast", unix.RTN_MULTICAST: "multicast",
	unix.RTN_BLACKHOLE: "blackhole", unix.RTN_UNREACHABLE: "unreachable", unix.RTN_PROHIBIT: "prohibit", unix.RTN_THROW: "throw",
}

var routeProtocols = [...]string{
	unix.RTPROT_REDIRECT: "redirect", unix.RTPROT_KERNEL: "kernel", unix.RTPROT_BOOT: "boot", unix.RTPROT_STATIC: "static",
	unix.RTPROT_RA: "ra", unix.RTPROT_ZEBRA: "zebra", unix.RTPROT_BIRD: "bird", unix.RTPROT_DHCP: "dhcp",
	unix.RTPROT_KEEPALIVED: "keepalived", unix.RTPROT_BGP: "bgp", unix.RTPROT_OSPF: "ospf",
}

func nameOf(names []string, number uint8) string {
	if int(number) < len(names) && names[number] != "" {
		return names[number]
	}
	return strconv.Itoa(int(number))
}
