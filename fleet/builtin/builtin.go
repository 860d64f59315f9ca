// Package builtin declares the tools of the fleet itself. They need no grant,
// since they show callers only what is theirs; package route has their bodies.
package builtin

import (
	"time"

	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/tools/tool"
)

// Tools returns the tools that both the gateway and a node serve.
func Tools() tool.Catalogue {
	return tool.Catalogue{ListHosts, Whoami, GetResult, ReloadConfig, StartRollout}
}

// ListHosts lists the hosts on which the caller has a grant.
var ListHosts = tool.Define(tool.Spec[ListHostsArgs, HostList]{
	Name:     "list_hosts",
	Title:    "List hosts",
	Doc:      "Lists the hosts that you have a grant on, with their state and labels. Start here; with host, it previews a selector. It contacts no host.",
	Effect:   tool.Read,
	Fleet:    true,
	Commands: []string{"inventory [HOST]", "get hosts [HOST]"},
})

// ListHostsArgs are the list arguments, with a limit that a whole fleet fits in.
type ListHostsArgs struct {
	Host   inventory.Selector `json:"host,omitzero" doc:"a selector; default all"`
	Where  string             `json:"where,omitzero"`
	Sort   string             `json:"sort,omitzero"`
	Order  string             `json:"order,omitzero" enum:"asc,desc"`
	Limit  int                `json:"limit,omitzero" min:"1" max:"100000"`
	Fields []string           `json:"fields,omitzero"`
}

// HostList is the result of list_hosts.
type HostList struct {
	Hosts []Host `json:"hosts" merge:"rows"`
	tool.Page
	Selected string        `json:"selected" doc:"every matching host, as a selector"`
	States   map[State]int `json:"counts_by_state" doc:"of every matching host"`
}

// State is whether a host can be reached.
type State string

// The states.
const (
	Up      State = "up"
	Suspect State = "suspect" // it has gone quiet, or is being dialled
	Down    State = "down"
	Left    State = "left" // it was stopped on purpose
)

// Host is one row of list_hosts.
type Host struct {
	Name     string           `json:"name" merge:"key"`
	State    State            `json:"state" enum:"up,suspect,down,left"`
	Labels   inventory.Labels `json:"labels,omitempty"`
	Address  string           `json:"address,omitzero"`
	Via      string           `json:"via" doc:"how it is reached: node, tunnel, sshd or local, and any jump hosts"`
	Agent    string           `json:"agent_version,omitzero" unit:"version" doc:"as the host says"`
	OS       string           `json:"os,omitzero" table:"wide" doc:"as the host says"`
	LastSeen time.Time        `json:"last_seen_utc,omitzero" merge:"volatile"`
	Problem  string           `json:"problem,omitzero" doc:"why it cannot be reached"`
}

// Whoami shows the caller and their grants.
var Whoami = tool.Define(tool.Spec[WhoamiArgs, Caller]{
	Name:     "whoami",
	Title:    "Show who is calling",
	Doc:      "Shows your user name and your grants: which tools you may use on which hosts, as which accounts, within which limits. A node's own policy may allow less.",
	Effect:   tool.Read,
	Fleet:    true,
	Commands: []string{"whoami"},
})

// WhoamiArgs is empty.
type WhoamiArgs struct{}

// Caller is the result of whoami.
type Caller struct {
	User        string           `json:"user"`
	Side        sshauth.Side     `json:"served_by" doc:"gateway or node"`
	Admin       bool             `json:"admin"`
	Approves    []string         `json:"approves,omitempty" doc:"grants whose calls you may approve"`
	DefaultHost string           `json:"default_host,omitzero" doc:"the host of a call that names none"`
	Grants      []*sshauth.Grant `json:"grants" redact:"done" doc:"in the order in which they are tried"`
}

// GetResult pages through an answer that was cut.
var GetResult = tool.Define(tool.Spec[GetResultArgs, struct{}]{
	Name:     "get_result",
	Title:    "Get the rest of an answer",
	Doc:      "Returns more of an answer of yours that gave a result_id: its next page, or one host's own result. It runs nothing again, and results expire.",
	Effect:   tool.Read,
	Fleet:    true,
	Commands: []string{"get result RESULT_ID"},
})

// GetResultArgs are the arguments of get_result.
type GetResultArgs struct {
	ResultID string `json:"result_id"`
	Host     string `json:"host,omitzero" doc:"one host's name"`
	Cursor   string `json:"cursor,omitzero" doc:"a page's next_cursor"`
}

// ReloadConfig rereads the daemon's files.
var ReloadConfig = tool.Define(tool.Spec[ReloadArgs, Reloaded]{
	Name:       "reload_config",
	Title:      "Reload the configuration",
	Doc:        "Rereads this server's settings, policy and inventory, all or none, and returns what changed. Keys and tokens that are gone are cut off at once. For admins only.",
	Effect:     tool.Change,
	Idempotent: true,
	Fleet:      true,
	Commands:   []string{"reload config"},
})

// ReloadArgs is empty.
type ReloadArgs struct{}

// Reloaded is the result of reload_config.
type Reloaded struct {
	Changes      []string `json:"changes" doc:"what is now in force, and was not"`
	NeedsRestart []string `json:"needs_restart,omitempty" doc:"settings that changed, and apply only after a restart"`
}
