package web

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"fleetmcp/tools/mcpserve/mcphttp"
)

const (
	maxConnections = 2048
	// maxPerAddress does not apply to loopback or a proxy, where all clients share an address.
	maxPerAddress = 256
	// maxInFlight is per user, and counts event streams.
	maxInFlight = 256
)

// checkOrigin keeps web pages out, whether they call from another site or
// have pointed their own name at this address.
func (s *Server) checkOrigin(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Cache-Control", "no-store")
		header.Set("X-Content-Type-Options", "nosniff")
		if host := (&url.URL{Host: r.Host}).Hostname(); !s.isOwnName(host) {
			mcphttp.Refuse(w, http.StatusForbidden, "host_not_allowed", fmt.Sprintf("this server is not called %.100q: add the name to http.hosts in gateway.toml", host))
			return
		}
		origin := r.Header.Get("Origin")
		_, originHost, _ := strings.Cut(origin, "://")
		switch {
		case origin == "", originHost != "" && strings.EqualFold(originHost, r.Host):
		case !containsFold(s.opts.Config.Origins, origin):
			mcphttp.Refuse(w, http.StatusForbidden, "origin_not_allowed", fmt.Sprintf("pages from %.100q may not call this server: add it to http.origins in gateway.toml", origin))
			return
		default:
			header.Set("Access-Control-Allow-Origin", origin)
			header.Set("Access-Control-Expose-Headers", "Mcp-Session-Id, Retry-After, WWW-Authenticate")
			if r.Method == http.MethodOptions {
				header.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
				header.Set("Access-Control-Allow-Headers", "Authorization, Content-Type, Last-Event-Id, Mcp-Method, Mcp-Name, Mcp-Protocol-Version, Mcp-Session-Id")
				w.WriteHeader(http.StatusNoContent)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

// isOwnName allows what no web page can rebind: an address, localhost, and
// under TLS any name, since the certificate must then match it.
func (s *Server) isOwnName(host string) bool {
	if _, err := netip.ParseAddr(host); err == nil || strings.EqualFold(host, "localhost") {
		return true
	}
	hosts := s.opts.Config.Hosts
	return containsFold(hosts, strings.TrimSuffix(host, ".")) || len(hosts) == 0 && s.cert != nil
}

func containsFold(list []string, s string) bool {
	return slices.ContainsFunc(list, func(item string) bool { return strings.EqualFold(item, s) })
}

type callerHandler func(http.ResponseWriter, *http.Request, mcphttp.Caller)

// withToken lets in a request with a valid token, for as long as it stays valid.
func (s *Server) withToken(next callerHandler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if token = strings.TrimSpace(token); !strings.EqualFold(scheme, "Bearer") || token == "" {
			s.refuseLogin(w, r, "no bearer token")
			return
		}
		caller, ok := s.tokens.admit(token)
		if !ok {
			s.refuseLogin(w, r, "unknown, revoked or expired token")
			return
		}
		if wait := s.userRates.take(caller.User); wait > 0 {
			slowDown(w, wait, "rate_limited", "too many requests from this user: wait, or raise http.user_rate in gateway.toml")
			return
		}
		defer s.inFlight.add(caller.User, -1)
		if n, _ := s.inFlight.add(caller.User, 1); n > maxInFlight {
			slowDown(w, time.Second, "too_many_requests", fmt.Sprintf("a user may have %d requests and streams open at once: wait for one to end", maxInFlight))
			return
		}
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(caller.Valid, cancel)()
		next(w, r.WithContext(ctx), caller)
	})
}

// refuseLogin charges the address. A valid token is never charged to one, so
// that nobody can lock out those who share their address.
func (s *Server) refuseLogin(w http.ResponseWriter, r *http.Request, reason string) {
	w.Header().Set("Connection", "close")
	remote := s.remoteAddr(r)
	if wait := s.addressRates.take(network(remote)); wait > 0 {
		slowDown(w, wait, "rate_limited", "too many failed logins from this address: wait, and check the token")
		return
	}
	if s.opts.Refused != nil {
		s.opts.Refused(remote, reason)
	}
	w.Header().Set("WWW-Authenticate", `Bearer realm="fleetmcp"`)
	mcphttp.Refuse(w, http.StatusUnauthorized, "unauthorized", reason+": send Authorization: Bearer TOKEN, with one from fleet-gateway token create")
}

func slowDown(w http.ResponseWriter, wait time.Duration, code, message string) {
	w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(wait.Seconds()))))
	mcphttp.Refuse(w, http.StatusTooManyRequests, code, message)
}

// remoteAddr believes only the last hop of X-Forwarded-For, which the proxy wrote itself.
func (s *Server) remoteAddr(r *http.Request) string {
	if s.opts.Config.BehindProxy {
		hops := strings.Join(r.Header.Values("X-Forwarded-For"), ",")
		if addr, err := netip.ParseAddr(strings.TrimSpace(hops[strings.LastIndex(hops, ",")+1:])); err == nil {
			return addr.WithZone("").String()
		}
	}
	return r.RemoteAddr
}

// network names what one client can be taken to own: an IPv4 address, or an IPv6 /64.
func network(remote string) string {
	if host, _, err := net.SplitHostPort(remote); err == nil {
		remote = host
	}
	addr, _ := netip.ParseAddr(remote)
	if addr = addr.Unmap(); addr.Is6() {
		return netip.PrefixFrom(addr, 64).Masked().String()
	}
	return addr.String()
}

func (s *Server) limitConnections(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		remote := conn.RemoteAddr().String()
		n, total := s.connections.add(network(remote), 1)
		if total > maxConnections || n > maxPerAddress && !s.opts.Config.BehindProxy && !isLoopback(remote) {
			conn.Close()
		}
	case http.StateClosed, http.StateHijacked:
		s.connections.add(network(conn.RemoteAddr().String()), -1)
	}
}
