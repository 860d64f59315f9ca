// Package engine is a thin client of the Docker Engine API on a Unix socket,
// which Podman serves too. The official client would add half again to the
// memory of an idle process, for a dozen requests.
//
// Errors are [tool.Error]s that tell a missing engine from a closed socket.
package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/tool"
)

// DefaultSocket is where the engine listens unless the node's settings differ.
const DefaultSocket = "/var/run/docker.sock"

// newestMinor is the last version 1.N whose answers are known to fit our types.
const newestMinor = 51

// The codes of the engine's own refusals.
const (
	CodeNotFound = "docker_not_found"
	CodeConflict = "docker_conflict"
	CodeFailed   = "docker_error"
)

// A Client talks to one engine for the length of one call.
type Client struct {
	// Minor is the N of the API version 1.N that both sides speak.
	Minor int
	// Podman says that the engine is Podman's compatible service.
	Podman bool

	socket    string
	transport *http.Transport
}

// Connect opens the socket as the current account and agrees on a version.
// Asking each time costs a fraction of a millisecond, and survives an upgrade.
func Connect(ctx context.Context, socket string) (*Client, error) {
	c := &Client{socket: cmp.Or(strings.TrimPrefix(socket, "unix://"), DefaultSocket)}
	c.transport = &http.Transport{
		DisableCompression: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", c.socket)
		},
	}
	if err := c.negotiate(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Client) negotiate(ctx context.Context) error {
	response, err := c.send(ctx, http.MethodGet, &url.URL{Path: "/_ping"}, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := fmt.Sscanf(response.Header.Get("Api-Version"), "1.%d", &c.Minor); err != nil {
		return tool.Failed("docker_unavailable", "what listens on %s is no Docker engine: check docker_socket in node.toml", c.socket)
	}
	c.Minor, c.Podman = min(c.Minor, newestMinor), response.Header.Get("Libpod-Api-Version") != ""
	_, err = io.CopyN(io.Discard, response.Body, 1<<10) // so that the connection is kept
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Close ends the client's connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// A Request is one call of the API. Its Method defaults to GET.
type Request struct {
	Method string
	Path   string
	Query  url.Values
	Body   any
}

// Get decodes the answer to a GET into result.
func (c *Client) Get(ctx context.Context, path string, query url.Values, result any) error {
	return c.Do(ctx, Request{Path: path, Query: query}, result)
}

// Do decodes the answer to a request into result, unless that is nil.
func (c *Client) Do(ctx context.Context, r Request, result any) error {
	body, err := c.Stream(ctx, r)
	if err != nil {
		return err
	}
	defer body.Close()
	if result == nil {
		_, err = io.Copy(io.Discard, body)
	} else {
		err = json.UnmarshalRead(body, result, jsontext.AllowInvalidUTF8(true))
	}
	if err != nil && ctx.Err() == nil {
		return tool.Failed(CodeFailed, "the engine's answer to %s cannot be read: %v", r.Path, err)
	}
	return err
}

// Stream returns the body of the answer to a request, which the caller closes.
func (c *Client) Stream(ctx context.Context, r Request) (io.ReadCloser, error) {
	target := &url.URL{Path: fmt.Sprintf("/v1.%d%s", c.Minor, r.Path), RawQuery: r.Query.Encode()}
	response, err := c.send(ctx, r.Method, target, r.Body)
	if err != nil {
		return nil, err
	}
	if response.StatusCode < http.StatusMultipleChoices || response.StatusCode == http.StatusNotModified {
		return response.Body, nil
	}
	defer response.Body.Close()
	var refusal struct {
		Message string `json:"message"`
	}
	_ = json.UnmarshalRead(io.LimitReader(response.Body, 1<<16), &refusal) // the status says enough without it
	code := map[int]string{http.StatusNotFound: CodeNotFound, http.StatusConflict: CodeConflict}[response.StatusCode]
	return nil, tool.Failed(cmp.Or(code, CodeFailed), "the engine refused: %s", cmp.Or(refusal.Message, response.Status))
}

func (c *Client) send(ctx context.Context, method string, target *url.URL, body any) (*http.Response, error) {
	var content []byte
	if body != nil {
		var err error
		if content, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://docker"+target.RequestURI(), bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, c.explain(ctx, err)
	}
	return response, nil
}

func (c *Client) explain(ctx context.Context, err error) error {
	dial, ok := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return tool.Failed("timeout", "the engine at %s did not answer in time, and may still be at work: look again", c.socket)
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, fs.ErrPermission):
		return tool.Failed("docker_permission_denied",
			"this account may not open %s: choose one that may with run_as, such as a member of the docker group", c.socket)
	case ok && dial.Op == "dial":
		return tool.Failed("docker_unavailable",
			"no Docker engine listens on %s: start it, or set docker_socket in node.toml", c.socket)
	}
	return tool.Failed(CodeFailed, "the connection to the engine at %s broke: %v", c.socket, err)
}

// Is reports whether err has one of this package's codes.
func Is(err error, code string) bool {
	return err != nil && tool.AsError(err).Code == code
}

// Filter returns the value of the query parameter "filters" for one condition.
func Filter(key, value string) []string {
	text, _ := json.Marshal(map[string]map[string]bool{key: {value: true}}) // it holds only strings
	return []string{string(text)}
}
