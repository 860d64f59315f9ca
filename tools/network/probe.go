package network

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"fleetmcp/tools/tool"
)

func defineProbe(resolver *net.Resolver) *tool.Tool {
	return tool.Define(tool.Spec[probeArgs, Probe]{
		Name:       "probe_network",
		Title:      "Probe the network",
		Doc:        "From the host, looks up a name (dns), connects (tcp), checks a certificate and its expiry (tls) or traces the route. For HTTP, use http_request.",
		Effect:     tool.Reach,
		Commands:   []string{"probe KIND TARGET [PORT]"},
		Limit:      tool.Destinations,
		CheckLimit: checkDestination,
		Touches: func(a probeArgs) tool.Targets {
			e, _ := a.endpoint()
			return tool.Targets{Destinations: []string{e.String()}}
		},
		Run: func(ctx context.Context, call *tool.Call, args probeArgs) (Probe, error) {
			return probe(ctx, guard{call.Limits.Grants, resolver}, args)
		},
	})
}

type probeArgs struct {
	Kind       string `json:"kind" enum:"dns,tcp,tls,trace"`
	Target     string `json:"target" doc:"host name or address"`
	Port       uint16 `json:"port,omitzero" min:"1" max:"65535" doc:"tls: default 443"`
	RecordType string `json:"record_type,omitzero" enum:"A,AAAA,CNAME,MX,NS,PTR,SRV,TXT" doc:"default A and AAAA, or PTR"`
}

// Validate checks the target against the kind.
func (a probeArgs) Validate() error {
	e, err := a.endpoint()
	switch {
	case err != nil:
		return tool.Invalid("invalid_target", "target: %v", err)
	case a.Kind == "tcp" && e.port == 0:
		return tool.Invalid("missing_argument", "a tcp probe needs the argument port")
	case a.Kind != "dns" && a.RecordType != "":
		return tool.Invalid("invalid_record_type", "record_type is only for kind dns")
	case a.Kind == "dns" && e.port != 0:
		return tool.Invalid("invalid_port", "a dns probe takes no port: it asks the host's own resolver about the target")
	case a.RecordType != "" && (a.RecordType == "PTR") != (e.name == ""):
		return tool.Invalid("invalid_record_type", "an address has only PTR records, and a name all the others")
	}
	return nil
}

// endpoint also accepts a target written as host:port.
func (a probeArgs) endpoint() (endpoint, error) {
	host, port := a.Target, a.Port
	if h, p, err := net.SplitHostPort(host); err == nil {
		n, err := strconv.ParseUint(p, 10, 16)
		if err != nil || port != 0 && port != uint16(n) {
			return endpoint{}, fmt.Errorf("%.80q must be a host name or an address alone; the port has its own argument", a.Target)
		}
		host, port = h, uint16(n)
	}
	const traceroutePort = 33434
	return newEndpoint(host, cmp.Or(port, map[string]uint16{"tls": 443, "trace": traceroutePort}[a.Kind]))
}

// Probe is the result of probe_network.
type Probe struct {
	Target   string   `json:"target"`
	Address  string   `json:"address,omitzero" merge:"volatile" doc:"the address that was used"`
	Duration float64  `json:"duration_ms" merge:"volatile"`
	Records  []Record `json:"records,omitzero" doc:"dns: as programs on the host see them, /etc/hosts included"`
	TLS      *TLS     `json:"tls,omitzero"`
	Hops     []Hop    `json:"hops,omitzero" merge:"volatile"`
	Reached  *bool    `json:"reached,omitzero" doc:"trace: whether the target answered; many drop these UDP probes"`
}

// Failed counts a certificate that a client would refuse as a failure.
func (p *Probe) Failed() bool { return p.TLS != nil && !p.TLS.Verified }

// Record is one answer of DNS.
type Record struct {
	Type  string `json:"type" merge:"key"`
	Value string `json:"value" merge:"key"`
}

// Hop is one step of a route. One that did not answer has only its number.
type Hop struct {
	Number   int      `json:"hop"`
	Address  string   `json:"address,omitzero"`
	Duration *float64 `json:"duration_ms,omitzero"`
	Problem  string   `json:"problem,omitzero" doc:"why it would not pass the probe on"`
}

const probePatience = 10 * time.Second

func probe(ctx context.Context, g guard, args probeArgs) (p Probe, err error) {
	e, _ := args.endpoint()
	p.Target = e.String()
	began := time.Now()
	brief, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	switch args.Kind {
	case "dns":
		p.Records, err = g.lookup(brief, e, args.RecordType)
	case "trace":
		var addrs []netip.Addr
		if addrs, err = g.resolve(brief, e); err == nil {
			var reached bool
			p.Hops, reached, err = trace(ctx, netip.AddrPortFrom(addrs[0], e.port))
			p.Address, p.Reached = addrs[0].String(), &reached
		}
	default:
		var conn net.Conn
		if conn, err = g.dial(brief, e); err != nil {
			break
		}
		defer conn.Close()
		if p.Address = conn.RemoteAddr().String(); args.Kind == "tls" {
			p.TLS, err = handshake(brief, conn, e)
		}
	}
	if err != nil {
		return Probe{}, explain(err, e)
	}
	p.Duration = millisecondsSince(began)
	return p, nil
}

// lookup returns records in order, so that hosts which see the same ones merge.
func (g guard) lookup(ctx context.Context, e endpoint, recordType string) (records []Record, err error) {
	if err := g.check(e, allowList.coversLookup); err != nil {
		return nil, err
	}
	add := func(values ...string) {
		for _, value := range values {
			records = append(records, Record{recordType, value})
		}
	}
	if e.name == "" {
		recordType = "PTR"
	}
	switch r, name := g.resolver, e.query(); recordType {
	case "PTR":
		var names []string
		names, err = r.LookupAddr(ctx, plain(e.addr).String())
		add(names...)
	case "TXT":
		var texts []string
		texts, err = r.LookupTXT(ctx, name)
		add(texts...)
	case "CNAME":
		var canonical string
		if canonical, err = r.LookupCNAME(ctx, name); err == nil && foldName(canonical) == e.name {
			err = &net.DNSError{Name: name, IsNotFound: true} // a name without an alias is its own canonical name
		}
		add(canonical)
	case "MX":
		var exchangers []*net.MX
		exchangers, err = r.LookupMX(ctx, name)
		for _, mx := range exchangers {
			add(fmt.Sprint(mx.Pref, " ", mx.Host))
		}
	case "NS":
		var servers []*net.NS
		servers, err = r.LookupNS(ctx, name)
		for _, ns := range servers {
			add(ns.Host)
		}
	case "SRV":
		var services []*net.SRV
		_, services, err = r.LookupSRV(ctx, "", "", name)
		for _, s := range services {
			add(fmt.Sprint(s.Priority, s.Weight, s.Port, " ", s.Target))
		}
	default:
		var addrs []netip.Addr
		addrs, err = r.LookupNetIP(ctx, map[string]string{"": "ip", "A": "ip4", "AAAA": "ip6"}[recordType], name)
		for _, addr := range addrs {
			if recordType = "AAAA"; addr.Unmap().Is4() {
				recordType = "A"
			}
			add(addr.Unmap().String())
		}
	}
	slices.SortFunc(records, func(a, b Record) int {
		return cmp.Or(strings.Compare(a.Type, b.Type), strings.Compare(a.Value, b.Value))
	})
	return records, err
}
