package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"
)

// OverHTTP speaks Streamable HTTP to the gateway's /mcp URL with a bearer token.
// A pin is the SHA-256 fingerprint of the server's certificate, in hex or as
// SHA256:BASE64; without one, the system's authorities must vouch for the server.
// Plain http is refused off loopback, since it would show the token to the network.
func OverHTTP(address, token, pin string) (*Client, error) {
	endpoint, err := url.Parse(address)
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		return nil, fmt.Errorf("%q is not a URL such as https://gateway.example.com:2280/mcp", address)
	}
	if endpoint.Scheme == "http" && !isLoopback(endpoint.Hostname()) {
		return nil, fmt.Errorf("%s would send the token unencrypted; use https", endpoint.Redacted())
	}
	pool := &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 64, ForceAttemptHTTP2: true}
	if pin != "" {
		if pool.TLSClientConfig, err = pinnedTLS(pin); err != nil {
			return nil, err
		}
	}
	return &Client{transport: &web{pool: pool, url: endpoint.String(), token: token}}, nil
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

func pinnedTLS(pin string) (*tls.Config, error) {
	digits := pin
	if prefix, rest, _ := strings.Cut(pin, ":"); strings.EqualFold(prefix, "sha256") {
		digits = rest
	}
	want, err := hex.DecodeString(strings.ReplaceAll(digits, ":", ""))
	if err != nil {
		want, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(digits, "="))
	}
	if err != nil || len(want) != sha256.Size {
		return nil, fmt.Errorf("%q is not the SHA-256 fingerprint of a certificate", pin)
	}
	return &tls.Config{
		InsecureSkipVerify: true, //nolint:gosec // the pin takes the place of the chain and the name
		VerifyConnection: func(state tls.ConnectionState) error {
			if got := sha256.Sum256(state.PeerCertificates[0].Raw); !bytes.Equal(got[:], want) {
				return fmt.Errorf("the server's certificate is sha256:%x, not the pinned one", got)
			}
			return nil
		},
	}, nil
}

type web struct {
	pool       *http.Transport // used bare, so that no redirect is followed with the token
	url, token string
}

func (w *web) Close() error {
	w.pool.CloseIdleConnections()
	return nil
}

func (w *web) exchange(ctx context.Context, req *request) (*message, error) {
	body, err := json.Marshal(req, json.Deterministic(true))
	if err != nil {
		return nil, fmt.Errorf("cannot encode the request: %w", err)
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	post.Header.Set("Authorization", "Bearer "+w.token)
	post.Header.Set("Content-Type", "application/json")
	post.Header.Set("Accept", "application/json, text/event-stream")
	if req.Params.Meta.Revision != "" {
		post.Header.Set("Mcp-Protocol-Version", req.Params.Meta.Revision)
		post.Header.Set("Mcp-Method", req.Method)
		if name := cmp.Or(req.Params.Name, req.Params.URI); name != "" {
			post.Header.Set("Mcp-Name", name)
		}
	}
	response, err := w.pool.RoundTrip(post)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return nil, fmt.Errorf("%s: %w; if the gateway made its own certificate, pass the tls_pin of its log as --tls-pin", post.URL.Redacted(), err)
	}
	if err != nil {
		return nil, fmt.Errorf("no answer from %s: %w", post.URL.Redacted(), err)
	}
	defer response.Body.Close()
	if strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		return readEvents(ctx, response.Body, req.onProgress)
	}
	if body, err = io.ReadAll(io.LimitReader(response.Body, maxMessage)); err != nil {
		return nil, cmp.Or(context.Cause(ctx), fmt.Errorf("%w: %w", ErrConnectionLost, err))
	}
	msg, err := decodeMessage(body)
	switch {
	case response.StatusCode == http.StatusUnauthorized:
		return nil, errors.New("the gateway did not accept the token; it may have expired or been revoked")
	case response.StatusCode == http.StatusOK, err == nil && msg.Error != nil:
		return msg, err
	}
	return nil, fmt.Errorf("%s answered %s: %.200s", post.URL.Redacted(), response.Status, bytes.TrimSpace(body))
}

// readEvents follows a stream of server-sent events up to the reply.
func readEvents(ctx context.Context, body io.Reader, onProgress func(Progress)) (*message, error) {
	for lines := newLineScanner(body); lines.Scan(); {
		data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data:"))
		if !ok || len(bytes.TrimSpace(data)) == 0 {
			continue
		}
		msg, err := decodeMessage(data)
		if err != nil || msg.Method == "" {
			return msg, err
		}
		if msg.Method == progressMethod && onProgress != nil {
			onProgress(msg.Params.Progress)
		}
	}
	return nil, cmp.Or(context.Cause(ctx), ErrConnectionLost)
}
