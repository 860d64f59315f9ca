package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"time"

	"fleetmcp/tools/tool"
)

// A guard is the only way out of the host for one call.
type guard struct {
	grants   []tool.Limit
	resolver *net.Resolver
}

// newEndpoint reads a host name or an address.
func newEndpoint(host string, port uint16) (endpoint, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return endpoint{addr: addr.Unmap(), port: port}, nil
	}
	if name := foldName(host); validName(name) {
		return endpoint{name: name, rooted: strings.HasSuffix(host, "."), port: port}, nil
	}
	return endpoint{}, fmt.Errorf("%.80q is neither an address nor a host name in ASCII", host)
}

// check refuses e unless the test holds for the list of every grant.
func (g guard) check(e endpoint, test func(allowList, endpoint) bool) error {
	if len(g.grants) == 0 {
		return tool.Denied(tool.CodeOutsideLimit, "no grant allows %s", e)
	}
	for i := range g.grants {
		if test(parseAllowList(g.grants[i].Destinations), e) {
			continue
		}
		what := e.String()
		if e.name != "" && e.addr.IsValid() {
			what += " at " + e.addr.String()
		}
		if e.addr.IsValid() {
			what += [...]string{
				internal:  " (a loopback or private address, which needs its exact name, its address or its network)",
				sensitive: " (a link-local or otherwise special address, which must itself be listed)",
			}[reachOf(plain(e.addr))]
		}
		return g.grants[i].Refuse(tool.Destinations, what)
	}
	return nil
}

// resolve returns the addresses at which the grants allow e, and at least one.
// They must be allowed under any other name that the server will be told too.
func (g guard) resolve(ctx context.Context, e endpoint, otherNames ...string) (allowed []netip.Addr, err error) {
	addrs := []netip.Addr{e.addr}
	if e.name != "" {
		if err := g.check(e, allowList.mayCover); err != nil {
			return nil, err
		}
		if addrs, err = g.resolver.LookupNetIP(ctx, "ip", e.query()); err != nil {
			return nil, explain(err, e)
		}
	}
	var refusal error
	for _, addr := range addrs {
		e.addr = addr.Unmap()
		err := g.check(e, allowList.covers)
		for _, name := range otherNames {
			err = cmp.Or(err, g.check(endpoint{name: name, addr: e.addr, port: e.port}, allowList.covers))
		}
		if refusal = cmp.Or(refusal, err); err == nil {
			allowed = append(allowed, e.addr)
		}
	}
	if allowed == nil {
		return nil, refusal
	}
	return allowed, nil
}

// dial connects to the first allowed address of e that answers.
func (g guard) dial(ctx context.Context, e endpoint, otherNames ...string) (net.Conn, error) {
	addrs, err := g.resolve(ctx, e, otherNames...)
	for i, addr := range addrs {
		var dialer net.Dialer
		if deadline, ok := ctx.Deadline(); ok { // a silent address must leave time for the others
			dialer.Timeout = time.Until(deadline) / time.Duration(min(len(addrs)-i, 3))
		}
		conn, failure := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(addr, e.port).String())
		if failure == nil {
			return conn, nil
		}
		// That the host has no IPv6 says less than what another address answered.
		if err == nil || !errors.Is(failure, syscall.ENETUNREACH) && !errors.Is(failure, syscall.EADDRNOTAVAIL) {
			err = explain(failure, e)
		}
	}
	return nil, err
}

// explain gives a network error a code, and a message without the local port,
// so that hosts which fail alike say so in the same words.
func explain(err error, e endpoint) error {
	if known, ok := errors.AsType[*tool.Error](err); ok {
		return known
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		if lookup.IsNotFound {
			return tool.Failed("name_not_found", "the host's resolver knows no such name or record: %s", lookup.Name)
		}
		reason := lookup.Err[strings.LastIndex(lookup.Err, ": ")+1:]
		return tool.Failed("dns_failed", "looking up %s at %s failed: %s", lookup.Name, cmp.Or(lookup.Server, "the host's resolver"), strings.TrimSpace(reason))
	}
	switch {
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return tool.Failed("timeout", "%s did not answer in time", e)
	case errors.Is(err, syscall.ECONNREFUSED):
		return tool.Failed("connection_refused", "%s refused the connection: nothing listens there, or a firewall rejects it", e)
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return tool.Failed("connection_failed", "%s: %v", e, err)
}

func millisecondsSince(t time.Time) float64 { return float64(time.Since(t).Microseconds()/10) / 100 }
