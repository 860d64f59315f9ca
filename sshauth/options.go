package sshauth

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// authorizedKey is a user's key with what its authorized_keys options say.
type authorizedKey struct {
	user    *User
	from    []netip.Prefix
	forward bool
	expires time.Time
}

// apply enforces an authorized_keys option or refuses it; none is dropped.
func (k *authorizedKey) apply(option string) (err error) {
	name, value, _ := strings.Cut(option, "=")
	value = strings.Trim(value, `"`)
	switch strings.ToLower(name) {
	case "from":
		if k.from != nil {
			return errors.New("the option from is given twice: join the sources with commas")
		}
		k.from, err = parseSources(value)
	case "expiry-time":
		if !k.expires.IsZero() {
			return errors.New("the option expiry-time is given twice")
		}
		k.expires, err = parseExpiry(value)
	case "restrict", "no-port-forwarding":
		k.forward = false
	case "port-forwarding":
		k.forward = true
	case "no-pty", "no-agent-forwarding", "no-x11-forwarding", "no-user-rc",
		"pty", "agent-forwarding", "x11-forwarding", "user-rc": // never offered anyway
	default:
		err = fmt.Errorf("the option %s cannot be enforced here: remove it, or use another key", name)
	}
	return err
}

// parseExpiry reads YYYYMMDD[HHMM[SS]], in local time unless Z follows, as sshd does.
func parseExpiry(text string) (time.Time, error) {
	digits, zone := text, time.Local
	if rest, utc := strings.CutSuffix(strings.ToUpper(text), "Z"); utc {
		digits, zone = rest, time.UTC
	}
	for _, layout := range []string{"20060102", "200601021504", "20060102150405"} {
		if t, err := time.ParseInLocation(layout, digits, zone); err == nil && t.Unix() > 0 {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("expiry-time is YYYYMMDD[HHMM[SS]][Z], not %q", text)
}

func parseSources(list string) ([]netip.Prefix, error) {
	var sources []netip.Prefix
	for entry := range strings.SplitSeq(list, ",") {
		prefix, err := netip.ParsePrefix(entry)
		if address, notAddress := netip.ParseAddr(entry); notAddress == nil {
			prefix, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("the source %q is not an address or a CIDR range; names and patterns cannot be enforced", entry)
		}
		if prefix != prefix.Masked() {
			return nil, fmt.Errorf("the source %q is ambiguous: write %s or %s", entry, prefix.Addr(), prefix.Masked())
		}
		sources = append(sources, prefix)
	}
	return sources, nil
}

func checkSource(allowed []netip.Prefix, remote net.Addr) error {
	if allowed == nil {
		return nil
	}
	source, _ := netip.ParseAddrPort(remote.String()) // what is no address is in no range
	if slices.ContainsFunc(allowed, func(p netip.Prefix) bool { return p.Contains(source.Addr().Unmap().WithZone("")) }) {
		return nil
	}
	return fmt.Errorf("the key may not be used from %s", remote)
}
