// Package mcpserve serves a catalogue of tools over the Model Context Protocol,
// in every revision from 2024-11-05 to 2026-07-28. Resources and prompts are
// views on the same tools, so they pass through the same [tool.Backend] and
// the same grants.
//
// [Server.ServeStream] is the transport of SSH and stdio. Other transports
// (see package mcphttp) call [Decode] and [Session.Accept].
//
// The SDK answers what describes the server: the handshake, lists and prompts.
// What reaches the backend is answered here, because the SDK decodes and
// encodes a result several times, and we only have to copy it.
package mcpserve

import (
	"crypto/rand"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"fleetmcp/tools/tool"
)

// Revisions at which the protocol changes in a way that matters here. They
// compare as strings, and "" (a request that names none) is the oldest.
const (
	revisionWithoutBatches = "2025-06-18"
	revisionWithToolErrors = "2025-11-25"
	// RevisionStateless has no handshake: each request describes its client.
	RevisionStateless = "2026-07-28"
)

// Revisions lists the protocol revisions that are served, newest first.
func Revisions() []string { return mcp.SupportedProtocolVersions() }

// Options configure a server.
type Options struct {
	// Name and Version are shown to clients.
	Name, Version string
	Tools         []*tool.Tool
	Backend       tool.Backend
}

// Server answers MCP requests for any number of users at once.
type Server struct {
	info    mcp.Implementation
	tools   tool.Catalogue
	backend tool.Backend
	// fleet says that this server reaches many hosts.
	fleet bool
	// signature is the member by which stateless results name the server.
	signature []byte

	consents consents
	watches  watchQuota

	// These wait for first use: a node that only serves its gateway never needs them.
	sdk       func() *mcp.Server
	views     func() []view
	catalogue func() ([]byte, error)
}

// New returns a server for the given tools.
func New(opts Options) *Server {
	s := &Server{
		info:     mcp.Implementation{Name: opts.Name, Version: opts.Version},
		tools:    opts.Tools,
		backend:  opts.Backend,
		consents: consents{key: []byte(rand.Text())},
	}
	s.fleet = s.has("list_hosts")
	s.signature = slices.Concat([]byte(`"_meta":{"`+mcp.MetaKeyServerInfo+`":{"name":`),
		quote(opts.Name), []byte(`,"version":`), quote(opts.Version), []byte(`}}`))
	s.sdk = sync.OnceValue(s.newSDKServer)
	s.views = sync.OnceValue(func() []view {
		return slices.DeleteFunc(allViews(), func(v view) bool { return !s.has(v.tool) })
	})
	s.catalogue = sync.OnceValues(func() ([]byte, error) { return encodeCatalogue(s.tools) })
	return s
}

func (s *Server) has(name string) bool {
	return slices.ContainsFunc(s.tools, func(t *tool.Tool) bool { return t.Name == name })
}

// Tools returns the catalogue that is served.
func (s *Server) Tools() tool.Catalogue { return s.tools }
