package network

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

// A zone answers a resolver's questions in memory, so no query leaves the test.
type zone struct {
	records []dns.RR
	asked   atomic.Int32
}

func newZone(t *testing.T, lines ...string) *zone {
	t.Helper()
	z := new(zone)
	for _, line := range lines {
		record, err := dns.NewRR(line)
		if err != nil {
			t.Fatal(err)
		}
		z.records = append(z.records, record)
	}
	return z
}

func (z *zone) resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go z.answer(&dns.Conn{Conn: ours})
		return theirs, nil
	}}
}

func (z *zone) answer(conn *dns.Conn) {
	defer conn.Close()
	query, err := conn.ReadMsg()
	if err != nil {
		return
	}
	z.asked.Add(1)
	reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
	reply.Authoritative = true
	for _, record := range z.records {
		if h, q := record.Header(), query.Question[0]; strings.EqualFold(h.Name, q.Name) {
			if reply.Rcode = dns.RcodeSuccess; h.Rrtype == q.Qtype {
				reply.Answer = append(reply.Answer, record)
			}
		}
	}
	_ = conn.WriteMsg(reply) // the resolver may have given up
}

func callTo(t *testing.T, destinations ...string) *tool.Call {
	return tooltest.NewCall(t, tool.Limit{Source: "the grant", Destinations: destinations})
}
