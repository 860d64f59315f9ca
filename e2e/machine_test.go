//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/merge"
	"fleetmcp/tools/network"
	"fleetmcp/tools/tool"
)

// A countedSite is a server on loopback that counts its connections.
type countedSite struct {
	*httptest.Server
	connections atomic.Int32
}

func newCountedSite(t *testing.T, handler http.Handler) *countedSite {
	s := &countedSite{Server: httptest.NewUnstartedServer(handler)}
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.connections.Add(1)
		}
	}
	s.Start()
	t.Cleanup(s.Close)
	return s
}

func TestDestinationsLimit(t *testing.T) {
	t.Parallel()
	other, mux := newCountedSite(t, http.NotFoundHandler()), http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Method) })
	mux.Handle("/away", http.RedirectHandler(other.URL, http.StatusFound))
	named := newCountedSite(t, mux)
	const grant = "[grants.%s]\nhosts = 'all'\ntools = ['http_request', 'probe_network']\nmax_hosts = 1\ndestinations = ['*', '%s']\n"
	f := harness.Start(t, harness.Options{Nodes: 2, Policy: fmt.Sprintf(grant, "first", named.Listener.Addr()) + fmt.Sprintf(grant, "second", named.Listener.Addr())})
	request := func(url string) harness.Args { return harness.Args{"host": "node-1", "url": url} }
	probe := func(s *countedSite) harness.Args {
		return harness.Args{"host": "node-1", "kind": "tcp", "target": s.Listener.Addr().String()}
	}

	t.Run("refused", func(t *testing.T) {
		if refusal := harness.Fails(t, f.Client, tool.CodeOutsideLimit, "http_request", request(other.URL)); !strings.Contains(refusal.Message, "loopback") {
			t.Error(refusal)
		}
		harness.Fails(t, f.Client, tool.CodeOutsideLimit, "http_request", request(strings.Replace(other.URL, "127.0.0.1", "localhost", 1)))
		harness.Fails(t, f.Client, tool.CodeOutsideLimit, "probe_network", probe(other))
		// Unlike a GET, a POST is a change, which these grants allow on one host at a time.
		if _, failure := harness.Try(t, f.Client, "http_request", harness.Args{"host": "all", "url": named.URL, "method": "POST"}); failure == nil {
			t.Error("a POST went to two hosts")
		}
		// The first request is sent once, and not again under the second grant.
		harness.Fails(t, f.Client, "redirect_refused", "http_request", request(named.URL+"/away"))
		if other.connections.Load() != 0 || named.connections.Load() != 1 {
			t.Errorf("%d connections to the other site, and %d to the named one", other.connections.Load(), named.connections.Load())
		}
	})
	t.Run("allowed", func(t *testing.T) {
		if got := harness.Call[network.Response](t, f.Client, "http_request", request(named.URL)); got.Body != "GET" {
			t.Errorf("%+v", got)
		}
		if got := harness.Call[network.Probe](t, f.Client, "probe_network", probe(named)); got.Address != named.Listener.Addr().String() {
			t.Errorf("%+v", got)
		}
		if got := harness.Call[merge.Answer](t, f.Client, "http_request", harness.Args{"host": "all", "url": named.URL}); got.Counts.OK != 2 || len(got.Groups) != 1 {
			t.Errorf("%+v", got)
		}
	})
	t.Run("a malformed entry is not loaded", func(t *testing.T) {
		harness.Edit(t, f.Gateway, "policy.toml", func(text string) string { return strings.Replace(text, "'*'", "'https://a.test/'", 1) })
		if _, failure := harness.Try(t, f.Client, "reload_config", nil); failure == nil || !strings.Contains(failure.Message, `destination "https://a.test/"`) {
			t.Error(failure)
		}
	})
}

// The nodes all look at this machine, so whatever differs between their answers is volatile.
func TestLikeHostsMergeIntoOneAnswer(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 2})
	for name, args := range map[string]harness.Args{
		"get_system":       {},
		"get_process":      {"pid": 1, "views": "cmdline,limits"},
		"get_network":      {"interface": "lo"},
		"list_processes":   {"pid": 1},
		"list_filesystems": {"path": "/"},
		"list_users":       {"where": "uid=0"},
		"list_sysctls":     {"key": "fs.file-"},
		"list_connections": {"state": "listen", "protocol": "tcp", "port": f.Gateway.Address[strings.LastIndex(f.Gateway.Address, ":")+1:]},
	} {
		args["host"] = "all"
		got := harness.Call[merge.Answer](t, f.Client, name, args)
		if got.Counts.OK != 2 || len(got.Groups) > 1 || len(got.Groups)+len(got.Rows) == 0 || len(got.Details) > 1 {
			t.Errorf("%s: %+v", name, got)
		}
		for _, row := range got.Rows {
			if !strings.Contains(string(row), `"hosts":"node-[1-2]"`) {
				t.Errorf("%s: %s", name, row)
			}
		}
	}
}
