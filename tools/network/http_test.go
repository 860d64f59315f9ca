package network

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

// A site is a server on loopback that counts the connections made to it.
type site struct {
	*httptest.Server
	address     string
	connections atomic.Int32
}

func newSite(t *testing.T, start func(*httptest.Server)) *site {
	mux := http.NewServeMux()
	mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s|%s|%s", r.Method, r.Header.Get("X-Note"), body)
	})
	mux.HandleFunc("/host", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host) })
	mux.HandleFunc("/go", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, r.URL.Query().Get("to"), http.StatusTemporaryRedirect)
	})
	mux.Handle("/loop", http.RedirectHandler("/loop", http.StatusFound))
	mux.HandleFunc("/secret", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Api-Key", "c0rrect-h0rse-battery")
		fmt.Fprint(w, "DB_PASSWORD=c0rrect-h0rse-battery\n")
	})
	mux.HandleFunc("/binary", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "\x00\x01") })
	mux.HandleFunc("/large", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("1234567\n", maxBody/4)) })
	mux.HandleFunc("/silent", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	s := &site{Server: httptest.NewUnstartedServer(mux)}
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.connections.Add(1)
		}
	}
	start(s.Server)
	t.Cleanup(s.Close)
	s.address = s.Listener.Addr().String()
	return s
}

func plainSite(t *testing.T) *site { return newSite(t, (*httptest.Server).Start) }

func at(url string, more ...string) string {
	return "{" + strings.Join(append(more, fmt.Sprintf(`"url":%q`, url)), ",") + "}"
}

func TestRequestIsSentAsGiven(t *testing.T) {
	s := plainSite(t)
	got := tooltest.Run[Response](t, callTo(t, s.address), httpRequest, at(s.URL+"/echo", `"method":"put","headers":{"x-note":"hi"},"body":"a\nb"`))
	if got.Status != 200 || got.Body != "PUT|hi|a\nb" || got.Address != s.address || got.Failed() {
		t.Errorf("%+v", got)
	}
	if got := tooltest.Run[Response](t, callTo(t, s.address), httpRequest, at(s.URL+"/missing")); got.Status != 404 || !got.Failed() {
		t.Errorf("%+v", got)
	}
}

func TestLoopbackNeedsNaming(t *testing.T) {
	s := plainSite(t)
	_, port, _ := net.SplitHostPort(s.address)
	request := defineHTTP(newZone(t, "app.test. A 127.0.0.1").resolver())
	for _, host := range []string{"127.0.0.1", "[::ffff:127.0.0.1]", "app.test.", "APP.test"} {
		tooltest.Fail(t, callTo(t, "*", "*.test", "0.0.0.0/0"), request, at("http://"+host+":"+port), tool.CodeOutsideLimit)
	}
	if n := s.connections.Load(); n != 0 {
		t.Fatalf("refused calls made %d connections", n)
	}
	for _, entry := range []string{"app.test", "127.0.0.0/8", s.address, "**"} {
		if got := tooltest.Run[Response](t, callTo(t, entry), request, at("http://app.test:"+port+"/host")); got.Body != "app.test:"+port {
			t.Errorf("%s: %+v", entry, got)
		}
	}
}

func TestHostHeaderMustBeAllowedToo(t *testing.T) {
	s := plainSite(t)
	_, port, _ := net.SplitHostPort(s.address)
	request := defineHTTP(newZone(t, "app.test. A 127.0.0.1").resolver())
	args := at("http://app.test:"+port+"/host", `"headers":{"host":"admin.test"}`)
	if tooltest.Fail(t, callTo(t, "app.test"), request, args, tool.CodeOutsideLimit); s.connections.Load() != 0 {
		t.Fatal("the refused call connected")
	}
	if got := tooltest.Run[Response](t, callTo(t, "app.test", "admin.test"), request, args); got.Body != "admin.test" {
		t.Errorf("%+v", got)
	}
}

func TestEachRedirectIsChecked(t *testing.T) {
	first, second := plainSite(t), plainSite(t)
	const note = `"headers":{"X-Note":"for the first"}`
	away := at(first.URL+"/go?to="+second.URL+"/echo", note)
	if tooltest.Fail(t, callTo(t, "*", first.address), httpRequest, away, "redirect_refused"); second.connections.Load() != 0 {
		t.Fatal("the refused redirect was followed")
	}
	both := callTo(t, first.address, second.address)
	if got := tooltest.Run[Response](t, both, httpRequest, away); got.Body != "GET||" || got.URL != second.URL+"/echo" || len(got.Redirects) != 1 {
		t.Errorf("another server must answer, and not be told the headers: %+v", got)
	}
	if got := tooltest.Run[Response](t, both, httpRequest, at(first.URL+"/go?to=/echo", note)); got.Body != "GET|for the first|" {
		t.Errorf("the same server must be told the headers: %+v", got)
	}
	tooltest.Fail(t, both, httpRequest, at(first.URL+"/loop"), "too_many_redirects")
	tooltest.Fail(t, both, httpRequest, at(first.URL+"/go?to=file:///etc/passwd"), "bad_redirect")
}

func TestProxyVariablesAreIgnored(t *testing.T) {
	s, proxy := plainSite(t), plainSite(t)
	t.Setenv("HTTP_PROXY", proxy.URL)
	_, port, _ := net.SplitHostPort(s.address)
	tooltest.Run[Response](t, callTo(t, "**"), defineHTTP(newZone(t, "app.test. A 127.0.0.1").resolver()), at("http://app.test:"+port))
	if s.connections.Load() != 1 || proxy.connections.Load() != 0 {
		t.Error("the request did not go straight to the checked address")
	}
}

func TestBodiesAreBoundedAndRedacted(t *testing.T) {
	t.Parallel()
	s := plainSite(t)
	call := callTo(t, s.address)
	get := func(path string) Response { return tooltest.Run[Response](t, call, httpRequest, at(s.URL+path)) }
	if got := get("/large"); !got.Truncated || len(got.Body) != maxBody {
		t.Errorf("large: %d bytes, truncated %v", len(got.Body), got.Truncated)
	}
	if got := get("/binary"); !got.Binary || got.Body != "" {
		t.Errorf("%+v", got)
	}
	if got := get("/secret"); strings.Contains(fmt.Sprint(got), "h0rse") || !redact.HasPlaceholder(got.Body) {
		t.Errorf("%+v", got)
	}
	tooltest.Fail(t, call, httpRequest, at(s.URL+"/silent", `"timeout":1`), "timeout")
}

func TestCertificatesAreVerifiedUnlessInsecure(t *testing.T) {
	s := newSite(t, (*httptest.Server).StartTLS)
	tooltest.Fail(t, callTo(t, s.address), httpRequest, at(s.URL+"/echo"), "bad_certificate")
	if got := tooltest.Run[Response](t, callTo(t, s.address), httpRequest, at(s.URL+"/echo", `"insecure":true`)); got.Status != 200 {
		t.Errorf("%+v", got)
	}
}

func TestOnlyGetAndHeadChangeNothing(t *testing.T) {
	for more, changes := range map[string]bool{
		`"method":"GET"`: false, `"method":"head"`: false, `"method":"POST"`: true, `"method":"DELETE"`: true, `"method":"OPTIONS"`: true,
		`"headers":{"X-HTTP-Method-Override":"DELETE"}`: true,
	} {
		in, err := httpRequest.Decode([]byte(at("http://a.test", more)))
		if err != nil || in.Effect.Changes() != changes {
			t.Errorf("%s: %+v, %v", more, in, err)
		}
	}
}

func TestBadRequestsAreNotSent(t *testing.T) {
	s := plainSite(t)
	hidden := callTo(t).Redactor.Secret("x")
	for args, code := range map[string]string{
		at(s.address):                                   "invalid_url",
		at("ftp://" + s.address):                        "invalid_url",
		at("http://127.0.0.1:70000"):                    "invalid_url",
		at(s.URL, `"method":"CONNECT"`):                 "invalid_method",
		at(s.URL, `"headers":{"A":"b\r\nC: d"}`):        "invalid_headers",
		at(s.URL, `"headers":{"A":"`+hidden+`"}`):       "invalid_headers",
		at(s.URL, `"method":"PUT","body":"`+hidden+`"`): "invalid_body",
	} {
		tooltest.Fail(t, callTo(t, s.address), httpRequest, args, code)
	}
	if s.connections.Load() != 0 {
		t.Error("a bad request connected")
	}
}
