package network

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"fleetmcp/tools/tool"
)

// Nothing in this file dials: it asks the guard what it would allow.

func TestWhatAnEntryCovers(t *testing.T) {
	const publicV4, publicV6 = "93.184.215.14", "2606:2800:21f::1"
	for _, c := range []struct {
		entry, name      string
		allowed, refused string // addresses, on port 443
	}{
		{"*", "a.test", publicV4 + " " + publicV6 + " 64:ff9b::5db8:d70e ::ffff:" + publicV4,
			"127.0.0.1 127.9.9.9 0.0.0.0 :: ::1 10.1.2.3 172.31.0.1 192.168.1.1 100.64.0.1 169.254.169.254 168.63.129.16 " +
				"224.0.0.1 255.255.255.255 fe80::1%eth0 fd00::1 ff02::1 ::ffff:127.0.0.1 ::ffff:169.254.169.254 ::7f00:1 " +
				"64:ff9b::a9fe:a9fe 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1"},
		{"*", "", publicV4, "127.0.0.1"},
		{"**", "", publicV4 + " 127.0.0.1 10.0.0.1 169.254.169.254 fe80::1", ""},
		{"**:80", "a.test", "", publicV4 + " 127.0.0.1"},
		{"0.0.0.0/0", "", publicV4, "127.0.0.1 10.0.0.1 169.254.169.254 " + publicV6},
		{"::/0", "", publicV6, "::1 fd00::1 " + publicV4},
		{"10.0.0.0/8", "a.test", "10.1.2.3 ::ffff:10.1.2.3", "11.0.0.1 192.168.0.1"},
		{"10.1.2.3/16", "", "10.1.9.9", "10.2.0.1"},
		{"100.64.0.0/10", "", "100.100.100.199", "100.100.100.200"},
		{"169.254.0.0/16", "", "", "169.254.169.254"},
		{"169.254.169.254", "", "169.254.169.254", "169.254.169.253"},
		{"fd00::/8", "", "fd00::1", "fd00:ec2::254"},
		{"[::1]:443", "", "::1", "127.0.0.1"},
		{"127.0.0.1:80", "", "", "127.0.0.1"},
		{"DB.Test.", "db.test", publicV4 + " 10.0.0.1 127.0.0.1", "169.254.169.254"},
		{"db.test", "db.test.other.test", "", publicV4},
		{"db.test", "", "", publicV4},
		{"*.a.test", "x.a.test", publicV4, "10.0.0.1 127.0.0.1"},
		{"*.a.test", "xa.test", "", publicV4},
	} {
		list := parseAllowList([]string{c.entry})
		if len(list) != 1 {
			t.Fatalf("%q: %v", c.entry, checkDestination(c.entry))
		}
		for want, addresses := range map[bool]string{true: c.allowed, false: c.refused} {
			for address := range strings.FieldsSeq(addresses) {
				if got := list.covers(endpoint{name: c.name, addr: netip.MustParseAddr(address), port: 443}); got != want {
					t.Errorf("%q covers %q at %s = %v", c.entry, c.name, address, got)
				}
			}
		}
	}
}

func TestStarCoversOnlyWhatTheStandardLibraryCallsPublic(t *testing.T) {
	star := parseAllowList([]string{"*", "0.0.0.0/0", "::/0"})
	rapid.Check(t, func(t *rapid.T) {
		start := rapid.SampledFrom([][]byte{{}, {10}, {127}, {169, 254}, {172}, {192, 168}, {0xfd}, {0xfe, 0x80}, make([]byte, 15)}).Draw(t, "start")
		size := rapid.SampledFrom([]int{4, 16}).Draw(t, "size")
		raw := rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "bytes")
		copy(raw, start)
		addr, _ := netip.AddrFromSlice(raw)
		if star.covers(endpoint{addr: addr, port: 80}) && (!addr.IsGlobalUnicast() || addr.IsPrivate()) {
			t.Fatalf("* covers %s", addr)
		}
	})
}

func TestMalformedEntriesAreNamed(t *testing.T) {
	for _, entry := range []string{"", "https://a.test", "a.test/path", "a.test:0", "a.test:http", "10.0.0.0/33", "10.1", "a b", "[a-z].test", "::ffff:10.0.0.0/104"} {
		if err := checkDestination(entry); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%q", entry)) {
			t.Errorf("%q: %v", entry, err)
		}
	}
}

func TestAddressesInDisguiseAreNoNames(t *testing.T) {
	for _, host := range []string{"127.1", "2130706433", "0x7f000001", "0177.0.0.1", "127.0.0.1.", "ａ.test", "a..test", ""} {
		if e, err := newEndpoint(host, 80); err == nil {
			t.Errorf("%q is taken for %+v", host, e)
		}
	}
}

func TestResolvedAddressesAreChecked(t *testing.T) {
	z := newZone(t, "mixed.test. A 10.0.0.1", "mixed.test. A 93.184.215.14", "inside.test. A 10.0.0.1", "metadata.test. A 169.254.169.254")
	resolve := func(name string, grants ...[]string) string {
		g := guard{resolver: z.resolver()}
		for _, destinations := range grants {
			g.grants = append(g.grants, tool.Limit{Destinations: destinations})
		}
		addrs, err := g.resolve(t.Context(), endpoint{name: name, rooted: true, port: 80})
		if err != nil {
			return tool.AsError(err).Code
		}
		return fmt.Sprint(addrs)
	}
	star, inside := []string{"*"}, []string{"10.0.0.0/8"}
	for _, c := range [][2]string{
		{resolve("mixed.test", star), "[93.184.215.14]"},
		{resolve("mixed.test", inside), "[10.0.0.1]"},
		{resolve("mixed.test", star, inside), tool.CodeOutsideLimit}, // no one address suits both sides
		{resolve("inside.test", star), tool.CodeOutsideLimit},
		{resolve("inside.test", []string{"inside.test"}, []string{"**"}), "[10.0.0.1]"},
		{resolve("metadata.test", []string{"metadata.test"}), tool.CodeOutsideLimit},
		{resolve("missing.test", star), "name_not_found"},
		{resolve("mixed.test"), tool.CodeOutsideLimit},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
	before := z.asked.Load()
	if got := resolve("mixed.test", []string{"other.test"}); got != tool.CodeOutsideLimit || z.asked.Load() != before {
		t.Errorf("a name that no entry can cover gave %s, after %d queries", got, z.asked.Load()-before)
	}
}
