package network

import (
	"crypto/x509"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

func probeOf(kind, target string) string { return fmt.Sprintf(`{"kind":%q,"target":%q}`, kind, target) }

func TestLookups(t *testing.T) {
	z := newZone(t, "a.test. A 192.0.2.2", "a.test. A 192.0.2.1", "a.test. AAAA 2001:db8::1", `a.test. TXT "v=1"`, "a.test. MX 10 mail.test.",
		"a.test. NS ns.test.", "_db._tcp.a.test. SRV 1 2 5432 db.test.", "www.test. CNAME a.test.", "1.2.0.192.in-addr.arpa. PTR a.test.")
	probe := defineProbe(z.resolver())
	for _, c := range [][3]string{
		{"a.test.", "", "[{A 192.0.2.1} {A 192.0.2.2} {AAAA 2001:db8::1}]"},
		{"a.test.", "aaaa", "[{AAAA 2001:db8::1}]"},
		{"a.test.", "TXT", "[{TXT v=1}]"},
		{"a.test.", "MX", "[{MX 10 mail.test.}]"},
		{"a.test.", "NS", "[{NS ns.test.}]"},
		{"_db._tcp.a.test.", "SRV", "[{SRV 1 2 5432 db.test.}]"},
		{"www.test.", "CNAME", "[{CNAME a.test.}]"},
		{"192.0.2.1", "", "[{PTR a.test.}]"},
	} {
		args := probeOf("dns", c[0])
		if c[1] != "" {
			args = fmt.Sprintf(`{"kind":"dns","target":%q,"record_type":%q}`, c[0], c[1])
		}
		if got := fmt.Sprint(tooltest.Run[Probe](t, callTo(t, "*.test", "192.0.2.0/24"), probe, args).Records); got != c[2] {
			t.Errorf("%s: %s", args, got)
		}
	}
	tooltest.Fail(t, callTo(t, "*"), probe, probeOf("dns", "missing.test."), "name_not_found")
	tooltest.Fail(t, callTo(t, "*"), probe, `{"kind":"dns","target":"a.test.","record_type":"CNAME"}`, "name_not_found")

	before := z.asked.Load()
	tooltest.Fail(t, callTo(t, "b.test", "192.0.2.0/24"), probe, probeOf("dns", "a.test"), tool.CodeOutsideLimit)
	if z.asked.Load() != before {
		t.Error("a refused name was looked up")
	}
}

func TestConnecting(t *testing.T) {
	s := plainSite(t)
	for _, kind := range []string{"tcp", "tls", "trace"} {
		tooltest.Fail(t, callTo(t, "*"), probeNetwork, probeOf(kind, s.address), tool.CodeOutsideLimit)
	}
	if s.connections.Load() != 0 {
		t.Fatal("a refused probe connected")
	}
	call := callTo(t, s.address)
	if got := tooltest.Run[Probe](t, call, probeNetwork, probeOf("tcp", s.address)); got.Address != s.address {
		t.Errorf("%+v", got)
	}
	tooltest.Fail(t, call, probeNetwork, probeOf("tls", s.address), "tls_failed")
}

func TestUntrustedChainIsShownAndFails(t *testing.T) {
	s := newSite(t, (*httptest.Server).StartTLS)
	got := tooltest.Run[Probe](t, callTo(t, s.address), probeNetwork, probeOf("tls", s.address))
	if !got.Failed() || len(got.TLS.Chain) != 1 || !got.TLS.ExpiresAt.Equal(s.Certificate().NotAfter) || !strings.Contains(got.TLS.Problem, "unknown authority") {
		t.Errorf("%+v", got.TLS)
	}

	cert, roots := s.Certificate(), x509.NewCertPool()
	roots.AddCert(cert)
	for _, c := range []struct {
		name    string
		left    time.Duration
		days    int
		problem string
	}{
		{"example.com", 49 * time.Hour, 2, ""},
		{"example.com", -time.Hour, -1, "valid only from"},
		{"other.test", time.Hour, 0, "not other.test"},
	} {
		got := describeChain([]*x509.Certificate{cert}, x509.VerifyOptions{Roots: roots, DNSName: c.name, CurrentTime: cert.NotAfter.Add(-c.left)})
		if got.Verified != (c.problem == "") || got.DaysLeft != c.days || !strings.Contains(got.Problem, c.problem) {
			t.Errorf("%+v: %+v", c, got)
		}
	}
}

func TestBadProbes(t *testing.T) {
	for args, code := range map[string]string{
		probeOf("tcp", "a.test"):                               "missing_argument",
		probeOf("tls", "https://a.test"):                       "invalid_target",
		probeOf("dns", "--help me"):                            "invalid_target",
		probeOf("dns", "a.test:53"):                            "invalid_port",
		`{"kind":"tcp","target":"a.test:1","port":2}`:          "invalid_target",
		`{"kind":"tcp","target":"a.test","port":65536}`:        "invalid_port",
		`{"kind":"dns","target":"a.test","record_type":"PTR"}`: "invalid_record_type",
	} {
		tooltest.Fail(t, callTo(t), probeNetwork, args, code)
	}
}
