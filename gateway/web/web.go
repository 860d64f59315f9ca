// Package web is the gateway's HTTP front. It decides who may come in (TLS,
// Host and Origin, bearer tokens, rates) and serves MCP, metrics and status
// pages to those who may. What a user may then do is the backend's decision.
package web

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"fleetmcp/tools/mcpserve"
	"fleetmcp/tools/mcpserve/mcphttp"
	"fleetmcp/tools/tool"
)

const (
	maxHeaderBytes = 32 << 10
	headerTimeout  = 10 * time.Second
	bodyTimeout    = 2 * time.Minute
	idleTimeout    = 2 * time.Minute
	stopGrace      = 3 * time.Second
	// recheckInterval is how late an expired token's streams may end.
	recheckInterval = time.Second
)

// Options are the parts of the gateway that the front needs.
type Options struct {
	Config Config
	// StateDir keeps a self-made certificate.
	StateDir string
	MCP      *mcpserve.Server
	Backend  tool.Backend
	// Authenticate names a token's user. It is called for each request, and
	// again for as long as the token is valid, so it must be cheap and silent.
	Authenticate func(token string) (user string, ok bool)
	// Refused, if set, is told of a failed login, at most at the address's rate.
	Refused func(remoteAddr, reason string)
	// Metrics is served at /metrics, with the front's own added. It may be nil.
	Metrics *prometheus.Registry
}

// Server is the HTTP front.
type Server struct {
	opts    Options
	cert    *certificate // nil without TLS
	handler http.Handler

	tokens                  tokens
	userRates, addressRates *rates
	inFlight, connections   tally
}

// New checks the configuration, and loads or makes the certificate.
func New(opts Options) (*Server, error) {
	if err := opts.Config.Validate(); err != nil {
		return nil, err
	}
	if opts.Metrics == nil {
		opts.Metrics = prometheus.NewRegistry()
	}
	s := &Server{opts: opts, userRates: newRates(opts.Config.UserRate), addressRates: newRates(opts.Config.AddressRate)}
	s.tokens = tokens{authenticate: opts.Authenticate, leases: map[string]*lease{}}
	if opts.Config.usesTLS() {
		var err error
		if s.cert, err = openCertificate(opts.Config, opts.StateDir); err != nil {
			return nil, err
		}
	}
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "fleetmcp_http_requests_total", Help: "HTTP requests, by status code.",
	}, []string{"code"})
	open := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "fleetmcp_http_requests_in_flight", Help: "HTTP requests being served, event streams included.",
	})
	if err := errors.Join(opts.Metrics.Register(requests), opts.Metrics.Register(open)); err != nil {
		return nil, err
	}
	s.handler = promhttp.InstrumentHandlerCounter(requests, promhttp.InstrumentHandlerInFlight(open, s.checkOrigin(s.routes())))
	return s, nil
}

func (s *Server) routes() http.Handler {
	mcp := mcphttp.New(s.opts.MCP, s.opts.Config.Keepalive.Duration)
	metrics := promhttp.HandlerFor(s.opts.Metrics, promhttp.HandlerOpts{})
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", health)
	mux.HandleFunc("GET /.well-known/mcp", discovery)
	for _, path := range []string{"/mcp", "/mcp/{$}"} {
		mux.Handle("POST "+path, s.withToken(mcp.Post))
		mux.Handle("GET "+path, s.withToken(mcp.Get))
		mux.Handle("DELETE "+path, s.withToken(mcp.Delete))
	}
	mux.Handle("GET /sse", s.withToken(mcp.Events))
	mux.Handle("POST /message", s.withToken(mcp.Message))
	mux.Handle("GET /metrics", s.withToken(func(w http.ResponseWriter, r *http.Request, _ mcphttp.Caller) { metrics.ServeHTTP(w, r) }))
	mux.Handle("GET /systemd/system/status", s.withToken(s.systemdStatus("system")))
	mux.Handle("GET /systemd/user/status", s.withToken(s.systemdStatus("user")))
	return mux
}

// Serve serves on a plain listener, adding TLS where it is configured, until
// ctx ends. It then ends every request and session, and returns nil.
func (s *Server) Serve(ctx context.Context, ln net.Listener) error {
	defer ln.Close()
	if s.cert == nil && !s.opts.Config.BehindProxy && !isLoopback(ln.Addr().String()) {
		return fmt.Errorf("%s is not a loopback address, so it needs TLS: set http.tls", ln.Addr())
	}
	server := &http.Server{
		Handler: s.handler, BaseContext: func(net.Listener) context.Context { return ctx }, ConnState: s.limitConnections,
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, ReadTimeout: bodyTimeout, IdleTimeout: idleTimeout,
		// Anyone can cause a failed handshake, so it must not fill the log.
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	failed := make(chan error, 1)
	go func() {
		if s.cert == nil {
			failed <- server.Serve(ln)
			return
		}
		server.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: s.cert.get}
		failed <- server.ServeTLS(ln, "", "")
	}()
	defer server.Close()
	defer s.tokens.endAll()
	for tick := time.Tick(recheckInterval); ; {
		select {
		case <-tick:
			s.Recheck()
		case err := <-failed:
			return fmt.Errorf("serving HTTP: %w", err)
		case <-ctx.Done():
			grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopGrace)
			defer cancel()
			_ = server.Shutdown(grace) // whatever is left is closed above
			return nil
		}
	}
}

// Recheck ends the requests, streams and sessions of every token that is no
// longer valid, or is now another user's.
func (s *Server) Recheck() { s.tokens.recheck() }

// Fingerprint returns the pin of the certificate, sha256:HEX, or "" without TLS.
func (s *Server) Fingerprint() string {
	if s.cert == nil {
		return ""
	}
	return s.cert.fingerprint()
}

// URL returns the MCP endpoint for a listener's address.
func (s *Server) URL(addr net.Addr) string {
	host, port, _ := net.SplitHostPort(addr.String())
	if net.ParseIP(host).IsUnspecified() {
		host = ownNames(s.opts.Config)[0]
	}
	scheme := "http://"
	if s.cert != nil {
		scheme = "https://"
	}
	return scheme + net.JoinHostPort(host, port) + "/mcp"
}
