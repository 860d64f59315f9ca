package network

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"fleetmcp/tools/tool"
)

var getNetwork = tool.Define(tool.Spec[networkArgs, Network]{
	Name:     "get_network",
	Title:    "Describe the network",
	Doc:      "Gives interfaces with addresses and counters, routes, neighbours and resolvers, for IPv4 and IPv6. For sockets, use list_connections.",
	Effect:   tool.Read,
	Commands: []string{"get network [SECTIONS]"},
	Run:      readNetwork,
})

type networkArgs struct {
	Sections  []string      `json:"sections,omitzero" enum:"interfaces,routes,neighbours,resolvers" doc:"default all"`
	Interface tool.Wildcard `json:"interface,omitzero" doc:"name or glob"`
}

func (a networkArgs) wants(section string) bool {
	return len(a.Sections) == 0 || slices.Contains(a.Sections, section)
}

// maxEntries bounds each section, since a router may have a million routes.
const maxEntries = 1000

// Network is the result of get_network: the sections that were asked for.
type Network struct {
	Interfaces []Interface    `json:"interfaces,omitzero"`
	Routes     []Route        `json:"routes,omitzero" doc:"of every table but local"`
	Neighbours []Neighbour    `json:"neighbours,omitzero" merge:"volatile"`
	Resolvers  *Resolvers     `json:"resolvers,omitzero"`
	LeftOut    map[string]int `json:"left_out,omitzero" merge:"sum" doc:"how many entries of a section are past the first 1000"`
}

// Interface is a network interface.
type Interface struct {
	Name      string   `json:"name" merge:"key"`
	Kind      string   `json:"kind,omitzero" doc:"of a virtual one, such as bridge or veth"`
	State     string   `json:"state" doc:"up, down (switched off) or no-carrier"`
	MTU       uint32   `json:"mtu"`
	Master    string   `json:"master,omitzero" doc:"its bridge or bond"`
	MAC       string   `json:"mac,omitzero" merge:"volatile"`
	Addresses []string `json:"addresses,omitempty" merge:"volatile"`
	Received  *Traffic `json:"received,omitzero" table:"wide"`
	Sent      *Traffic `json:"sent,omitzero" table:"wide"`
}

// Traffic counts one direction of an interface.
type Traffic struct {
	Bytes   uint64 `json:"bytes" merge:"volatile" unit:"bytes"`
	Packets uint64 `json:"packets" merge:"volatile"`
	Errors  uint64 `json:"errors" merge:"volatile"`
	Dropped uint64 `json:"dropped" merge:"volatile"`
}

// Route is one next hop of a route.
type Route struct {
	Destination string `json:"destination" merge:"key" doc:"0.0.0.0/0 and ::/0 are the defaults"`
	Interface   string `json:"interface,omitzero" merge:"key"`
	Gateway     string `json:"gateway,omitzero"`
	Source      string `json:"source,omitzero" merge:"volatile"`
	Metric      uint32 `json:"metric,omitzero"`
	Table       uint32 `json:"table,omitzero" merge:"key" doc:"unless it is main"`
	Type        string `json:"type,omitzero" doc:"unless it is unicast"`
	Protocol    string `json:"protocol" doc:"what added it"`
}

// Neighbour is an entry of the ARP or NDP table.
type Neighbour struct {
	Address   string `json:"address"`
	Interface string `json:"interface"`
	MAC       string `json:"mac,omitzero"`
	State     string `json:"state"`
}

// Resolvers is the host's DNS configuration.
type Resolvers struct {
	Nameservers []string `json:"nameservers"`
	Upstream    []string `json:"upstream,omitempty" doc:"those that systemd-resolved asks in turn"`
	Search      []string `json:"search,omitempty"`
	Options     []string `json:"options,omitempty"`
}

// add appends to a section, or counts what does not fit.
func add[T any](n *Network, section string, list *[]T, entry T) {
	if len(*list) < maxEntries {
		*list = append(*list, entry)
		return
	}
	if n.LeftOut == nil {
		n.LeftOut = map[string]int{}
	}
	n.LeftOut[section]++
}

func readNetwork(ctx context.Context, _ *tool.Call, args networkArgs) (n Network, err error) {
	if err = n.readKernel(ctx, args); err == nil && args.wants("resolvers") {
		n.Resolvers, err = readResolvers("/etc/resolv.conf", "/run/systemd/resolve/resolv.conf")
	}
	return n, err
}

func readResolvers(path, resolvedPath string) (*Resolvers, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	r := parseResolvConf(string(text))
	if slices.Contains(r.Nameservers, "127.0.0.53") {
		text, _ = os.ReadFile(resolvedPath)
		r.Upstream = parseResolvConf(string(text)).Nameservers
	}
	return r, nil
}

func parseResolvConf(text string) *Resolvers {
	var r Resolvers
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if i := strings.IndexAny(line, "#;"); i >= 0 {
			line = line[:i]
		}
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			r.Nameservers = append(r.Nameservers, words[1])
		case "search", "domain": // the last one wins
			r.Search = words[1:]
		case "options":
			r.Options = append(r.Options, words[1:]...)
		}
	}
	return &r
}
