package network

import (
	"fmt"
	"net"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
)

// anywhere is the entry that allows every name and address, as "**" does every command.
const anywhere = "**"

// A destination is one entry of a grant's destinations limit: a host name, a
// name glob, an address or a network, and optionally a port.
type destination struct {
	name    string       // lower case; empty for an address or a network
	network netip.Prefix // an address is a network of one
	port    uint16       // 0 is any
}

// checkDestination says what is wrong with an entry of the destinations limit.
// An entry that fails this check allows nothing.
func checkDestination(entry string) error {
	_, err := parseDestination(entry)
	return err
}

func parseDestination(entry string) (destination, error) {
	var d destination
	host := entry
	if h, p, err := net.SplitHostPort(entry); err == nil {
		port, err := strconv.ParseUint(p, 10, 16)
		if err != nil || port == 0 {
			return d, fmt.Errorf("destination %q: the port must be a number from 1 to 65535", entry)
		}
		host, d.port = h, uint16(port)
	} else if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		addr = plain(addr)
		d.network = netip.PrefixFrom(addr, addr.BitLen())
	} else if network, err := netip.ParsePrefix(host); err == nil && !network.Addr().Is4In6() {
		d.network = network.Masked()
	} else if d.name = foldName(host); !validName(strings.ReplaceAll(d.name, "*", "x")) {
		return d, fmt.Errorf("destination %q: write a host name, a glob, an address or a CIDR, with an optional :port", entry)
	}
	return d, nil
}

// foldName gives the one spelling of a host name that is compared.
func foldName(name string) string { return strings.TrimSuffix(strings.ToLower(name), ".") }

// validName accepts a folded ASCII host name. A last label that is a number is
// refused, since some resolvers read 127.1 and 0x7f000001 as addresses.
func validName(name string) bool {
	var last string
	for last = range strings.SplitSeq(name, ".") {
		if last == "" || len(last) > 63 || strings.Trim(last, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	numeric := strings.Trim(last, "0123456789") == "" || strings.HasPrefix(last, "0x")
	return len(name) <= 253 && !numeric
}

// plain drops what does not change where a packet goes: the IPv4-mapped form and the zone.
func plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }

// An endpoint is what a call wants to reach.
type endpoint struct {
	name string     // folded; empty when the caller gave an address
	addr netip.Addr // invalid while the name is not resolved
	port uint16
	// rooted says that the name ended in a dot, so no search domain applies.
	rooted bool
}

// query is the name as the resolver is given it.
func (e endpoint) query() string {
	if e.rooted {
		return e.name + "."
	}
	return e.name
}

func (e endpoint) String() string {
	host := e.name
	if host == "" {
		host = e.addr.String()
	}
	if e.port == 0 {
		return host
	}
	return net.JoinHostPort(host, strconv.Itoa(int(e.port)))
}

// covers reports whether the entry allows a packet to e, whose address is known.
func (d destination) covers(e endpoint) bool {
	if d.port != 0 && d.port != e.port {
		return false
	}
	addr := plain(e.addr)
	reach := reachOf(addr)
	switch {
	case d.name == anywhere:
		return true
	case d.name == "":
		return d.network.Contains(addr) && (d.network.IsSingleIP() || reach == public || reach == internal && d.aimsInside(addr))
	case !d.coversName(e.name):
		return false
	case strings.Contains(d.name, "*"):
		return reach == public
	default:
		return reach != sensitive
	}
}

// aimsInside tells 10.0.0.0/8, which names internal addresses, from 0.0.0.0/0,
// which only happens to contain them.
func (d destination) aimsInside(addr netip.Addr) bool {
	block, _ := specialBlock(addr)
	return d.network.Bits() >= block.Bits()
}

func (d destination) coversName(name string) bool {
	if d.name == "*" || d.name == anywhere {
		return true
	}
	matched, _ := path.Match(d.name, name) // parseDestination admits no malformed pattern
	return matched && name != ""
}

// A reach says how explicitly a grant must name an address.
type reach int

const (
	public    reach = iota // any entry that matches
	internal               // an exact name, the address, or a network within its block
	sensitive              // the address itself: metadata services, link-local, multicast
)

// specialBlocks follows the IANA special-purpose registries. The first match decides.
var specialBlocks = [...]struct {
	network string
	reach   reach
}{
	{"169.254.0.0/16", sensitive},
	{"100.100.100.200/32", sensitive}, // cloud metadata outside the link-local block
	{"168.63.129.16/32", sensitive},
	{"fd00:ec2::/32", sensitive},
	{"fd20:ce::254/128", sensitive},
	{"0.0.0.0/8", sensitive},
	{"192.0.0.0/24", sensitive},
	{"224.0.0.0/3", sensitive}, // multicast, reserved and broadcast
	{"10.0.0.0/8", internal},
	{"100.64.0.0/10", internal},
	{"127.0.0.0/8", internal},
	{"172.16.0.0/12", internal},
	{"192.0.2.0/24", internal},
	{"192.88.99.0/24", internal},
	{"192.168.0.0/16", internal},
	{"198.18.0.0/15", internal},
	{"198.51.100.0/24", internal},
	{"203.0.113.0/24", internal},
	{"::1/128", internal},
	{"fc00::/7", internal},
	{"2001:db8::/32", internal},
	{"3fff::/20", internal},
	{"2001::/23", sensitive}, // protocol assignments, Teredo among them
	{"2002::/16", sensitive}, // 6to4 hides an IPv4 address
	{"2000::/3", public},
	{"0.0.0.0/0", public},
}

func specialBlock(addr netip.Addr) (netip.Prefix, reach) {
	for _, b := range specialBlocks {
		if block := netip.MustParsePrefix(b.network); block.Contains(addr) {
			return block, b.reach
		}
	}
	return netip.Prefix{}, sensitive // the rest of IPv6 is not global unicast
}

func reachOf(addr netip.Addr) reach {
	// NAT64 carries a packet to the IPv4 address in the last four bytes. That is
	// how an IPv6-only host reaches public sites, and must lead nowhere else.
	if netip.MustParsePrefix("64:ff9b::/96").Contains(addr) {
		if reachOf(netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))) == public {
			return public
		}
		return sensitive
	}
	_, r := specialBlock(addr)
	return r
}

// An allowList is the destinations limit of one grant.
type allowList []destination

func parseAllowList(entries []string) allowList {
	var list allowList
	for _, entry := range entries {
		if d, err := parseDestination(entry); err == nil {
			list = append(list, d)
		}
	}
	return list
}

func (l allowList) covers(e endpoint) bool {
	return slices.ContainsFunc(l, func(d destination) bool { return d.covers(e) })
}

// mayCover reports whether some address of the name could be allowed. If none
// could, the name is not even looked up.
func (l allowList) mayCover(e endpoint) bool {
	return slices.ContainsFunc(l, func(d destination) bool {
		return (d.port == 0 || d.port == e.port) && (d.name == "" || d.coversName(e.name))
	})
}

// coversLookup reports whether DNS may be asked about e for its own sake. A
// name must be matched as a name, since a query carries it to whoever serves
// its zone. Ports do not matter.
func (l allowList) coversLookup(e endpoint) bool {
	return slices.ContainsFunc(l, func(d destination) bool {
		if e.name != "" {
			return d.coversName(e.name)
		}
		d.port = 0
		return d.covers(e)
	})
}
