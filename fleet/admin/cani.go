package admin

import "github.com/go-json-experiment/json/jsontext"

// CanI explains how a call would be decided, and runs nothing. Any user may ask it of a gateway or a node.
const CanI Op[CanIRequest, []Verdict] = "can-i"

// CanIRequest is a call that is not to be made.
type CanIRequest struct {
	Tool string         `json:"tool"`
	Args jsontext.Value `json:"args,omitzero"`
	// As is the user to ask about, which only an admin may name.
	As string `json:"as,omitzero"`
}

// Answer says whether grants allow a call.
type Answer string

// The answers.
const (
	Yes   Answer = "yes"
	No    Answer = "no"
	Maybe Answer = "maybe" // only making the call can tell
)

// Verdict is the decision for some hosts.
type Verdict struct {
	Hosts  string `json:"hosts,omitzero"`
	Answer Answer `json:"answer"`
	// Grant is the gateway's grant, and after a comma the node's.
	Grant    string `json:"grant,omitzero"`
	Account  string `json:"account,omitzero"`
	Approval string `json:"approval,omitzero"`
	Reason   string `json:"reason,omitzero"`
}
