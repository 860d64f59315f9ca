package network

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

func defineHTTP(resolver *net.Resolver) *tool.Tool {
	return tool.Define(tool.Spec[httpArgs, Response]{
		Name:       "http_request",
		Title:      "Make an HTTP request",
		Doc:        "Sends a request from the host and follows redirects. Methods other than GET and HEAD count as changes. Status 400 and up is a failure.",
		Effect:     tool.Destroy,
		EffectOf:   httpArgs.effect,
		Commands:   []string{"request url URL"},
		Limit:      tool.Destinations,
		CheckLimit: checkDestination,
		Touches: func(a httpArgs) tool.Targets {
			e, _ := parseURL(a.URL)
			return tool.Targets{Destinations: []string{e.String()}}
		},
		Timeout: func(a httpArgs) time.Duration { return time.Duration(a.Timeout+2) * time.Second },
		Run: func(ctx context.Context, call *tool.Call, args httpArgs) (Response, error) {
			return request(ctx, guard{call.Limits.Grants, resolver}, call.Redactor, args)
		},
	})
}

type httpArgs struct {
	URL      string            `json:"url"`
	Method   string            `json:"method,omitzero" enum:"GET,HEAD,POST,PUT,PATCH,DELETE,OPTIONS" default:"GET"`
	Headers  map[string]string `json:"headers,omitzero"`
	Body     string            `json:"body,omitzero" audit:"digest"`
	Insecure bool              `json:"insecure,omitzero" doc:"accept any certificate"`
	Timeout  int               `json:"timeout,omitzero" min:"1" max:"300" default:"10" doc:"seconds"`
}

// Response is the result of http_request.
type Response struct {
	Status    int               `json:"status"`
	URL       string            `json:"url" doc:"the one that answered"`
	Redirects []string          `json:"redirects,omitzero" doc:"the URLs that led there"`
	Address   string            `json:"address" merge:"volatile"`
	Duration  float64           `json:"duration_ms" merge:"volatile"`
	Headers   map[string]string `json:"headers" merge:"volatile"`
	Body      string            `json:"body" merge:"text" redact:"done"`
	Binary    bool              `json:"binary,omitzero" doc:"the body is not text, and is left out"`
	Truncated bool              `json:"truncated,omitzero" doc:"the body is over 1 MiB, or did not end in time"`
}

// Failed lets a health check be a plain request.
func (r *Response) Failed() bool { return r.Status >= http.StatusBadRequest }

const (
	maxBody      = 1 << 20
	maxRedirects = 10
)

func (a httpArgs) effect() tool.Effect {
	for name := range a.Headers {
		if name = strings.ToLower(name); strings.Contains(name, "method-override") || name == "x-http-method" {
			return tool.Destroy // many servers then take a GET for another method
		}
	}
	switch a.Method {
	case http.MethodGet, http.MethodHead:
		return tool.Reach
	case http.MethodDelete:
		return tool.Destroy
	}
	return tool.Change
}

// Validate checks the URL and the headers before anything is sent.
func (a httpArgs) Validate() error {
	if _, err := parseURL(a.URL); err != nil {
		return tool.Invalid("invalid_url", "url: %v", err)
	}
	for name, value := range a.Headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return tool.Invalid("invalid_headers", "header %.80q has a character that HTTP does not allow in its name or value", name)
		}
		if redact.HasPlaceholder(value) {
			return tool.Invalid("invalid_headers", "header %.80q holds a placeholder, which is not the secret that it hides: give the real value", name)
		}
	}
	if redact.HasPlaceholder(a.Body) {
		return tool.Invalid("invalid_body", "body holds a placeholder for a hidden secret, which the server would store: give the real value")
	}
	return nil
}

func parseURL(text string) (endpoint, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" { // the error would repeat a password
		return endpoint{}, errors.New("write a whole URL that starts with http:// or https://")
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]), 10, 16)
	if err != nil || port == 0 {
		return endpoint{}, errors.New("the port must be a number from 1 to 65535")
	}
	return newEndpoint(u.Hostname(), uint16(port))
}

// An exchange is one request with its redirects, each on a connection of its own.
type exchange struct {
	guard    guard
	insecure bool
	last     endpoint
	address  string
}

// RoundTrip sends one request to the endpoint that its URL names, through the guard.
func (x *exchange) RoundTrip(req *http.Request) (*http.Response, error) {
	e, err := parseURL(req.URL.String())
	if err != nil {
		return nil, tool.Failed("bad_redirect", "the server redirected to %.200q: %v", req.URL.Redacted(), err)
	}
	x.last = e
	// A Host header picks another site at the same address, so that too must be allowed.
	var sites []string
	if site := foldName((&url.URL{Host: req.Host}).Hostname()); req.Host != "" && req.Host != req.URL.Host {
		sites = []string{site}
	}
	conn, err := x.guard.dial(req.Context(), e, sites...)
	if err != nil {
		return nil, err
	}
	x.address = conn.RemoteAddr().String()
	context.AfterFunc(req.Context(), func() { conn.Close() })
	transport := &http.Transport{
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: x.insecure},
		DisableKeepAlives: true, ForceAttemptHTTP2: true, MaxResponseHeaderBytes: 256 << 10,
	}
	return transport.RoundTrip(req)
}

func request(ctx context.Context, g guard, redactor *redact.Redactor, args httpArgs) (Response, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(args.Timeout)*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, args.Method, args.URL, strings.NewReader(args.Body))
	if err != nil {
		return Response{}, err
	}
	req.Header.Set("User-Agent", "fleetmcp")
	for name, value := range args.Headers {
		req.Header.Set(name, value)
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)

	var result Response
	x := &exchange{guard: g, insecure: args.Insecure}
	client := http.Client{Transport: x, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if len(via) > maxRedirects {
			return tool.Failed("too_many_redirects", "%s redirected more than %d times", req.URL.Redacted(), maxRedirects)
		}
		result.Redirects = append(result.Redirects, via[len(via)-1].URL.String())
		next.Header.Del("Referer")
		if next.URL.Host != req.URL.Host || next.URL.Scheme != req.URL.Scheme && next.URL.Scheme == "http" {
			for name := range args.Headers { // any of them may be a credential meant for the first server
				next.Header.Del(name)
			}
		}
		return nil
	}}
	began := time.Now()
	resp, err := client.Do(req)
	if err != nil {
		return Response{}, explainHTTP(err, x.last, result.Redirects)
	}
	defer resp.Body.Close()

	// More is read than is shown, so that a secret at the cut is still recognised.
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxBody+redact.Context))
	result.Status, result.URL, result.Address, result.Duration = resp.StatusCode, resp.Request.URL.String(), x.address, millisecondsSince(began)
	result.Truncated, result.Binary = err != nil || len(body) > maxBody, bytes.IndexByte(body, 0) >= 0
	if !result.Binary {
		result.Body = string(redactor.Range(body, 0, min(len(body), maxBody)))
	}
	result.Headers = map[string]string{}
	for name, values := range resp.Header {
		result.Headers[name] = strings.Join(values, ", ")
	}
	return result, nil
}

func explainHTTP(err error, e endpoint, redirects []string) error {
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return tool.Failed("bad_certificate", "%s: %s; probe_network shows the chain, and insecure accepts it", e, certificateProblem(bad.Err))
	}
	failure := tool.AsError(explain(errors.Unwrap(err), e))
	if redirects == nil || failure.Code == "too_many_redirects" {
		return failure
	}
	if failure.Status == tool.StatusDenied {
		// A request has been sent, so this must not read as a refusal after which another grant may send it again.
		failure.Code = "redirect_refused"
	}
	failure.Message = fmt.Sprintf("%s answered with a redirect, but %s", redirects[len(redirects)-1], failure.Message)
	return failure
}
