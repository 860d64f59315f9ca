package admin

import (
	"time"

	"fleetmcp/inventory"
)

// What an admin may ask of a gateway.
const (
	Invite       Op[InviteRequest, Invitation] = "invite"
	ListInvites  Op[None, []Invitation]        = "list-invites"
	RevokeInvite Op[string, None]              = "revoke-invite" // by its id
	Remove       Op[string, Spread]            = "remove"        // by the host's name
	Label        Op[LabelRequest, Spread]      = "label"
	RotateGossip Op[None, Spread]              = "rotate-gossip-key"
)

// InviteRequest asks for a join token.
type InviteRequest struct {
	// Name is the host's name, or for a reusable token a glob that names must match.
	Name     string           `json:"name"`
	Labels   inventory.Labels `json:"labels,omitempty"`
	Reusable bool             `json:"reusable,omitzero"`
	// Replace lets the host take the place of an entry of hosts.toml, whose labels and jump hosts it keeps.
	Replace bool `json:"replace,omitzero"`
	// TTLSeconds is how long the token is valid; 0 is the default.
	TTLSeconds int64 `json:"ttl_seconds,omitzero"`
	// DropAfterSeconds is how long a host of a reusable token may be down before it is removed.
	DropAfterSeconds int64 `json:"drop_after_seconds,omitzero"`
}

// Invitation is a join token that can still be used.
type Invitation struct {
	ID               string           `json:"id"`
	Name             string           `json:"name"`
	Labels           inventory.Labels `json:"labels,omitempty"`
	Reusable         bool             `json:"reusable,omitzero"`
	DropAfterSeconds int64            `json:"drop_after_seconds,omitzero"`
	Expires          time.Time        `json:"expires_utc"`
	By               string           `json:"by"`
	// Token is given once, and the gateway does not keep it.
	Token string `json:"token,omitzero"`
}

// LabelRequest changes an enrolled host's labels.
type LabelRequest struct {
	Host string `json:"host"`
	// Set replaces the values of its keys.
	Set   inventory.Labels `json:"set,omitempty"`
	Unset []string         `json:"unset,omitempty"`
}

// Spread says how far a change has come. Those that it missed catch up when they are back.
type Spread struct {
	// Labels are a labelled host's labels now.
	Labels inventory.Labels `json:"labels,omitempty"`
	// MissedGateways has the reason for each.
	MissedGateways map[string]string `json:"missed_gateways,omitempty"`
	// MissedHosts is a selector.
	MissedHosts string `json:"missed_hosts,omitzero"`
}
