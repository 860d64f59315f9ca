package admin

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// What a user who approves may ask of a gateway. The last two take a job's id.
const (
	ListApprovals Op[None, []Approval] = "approvals"
	Approve       Op[string, Approval] = "approve"
	Reject        Op[string, Approval] = "reject"
)

// Approval is a call that waits for a second person. Nothing in it can change.
type Approval struct {
	ID   string `json:"id"`
	User string `json:"user"`
	Tool string `json:"tool"`
	// Arguments are whole and not redacted: nothing may hide from whoever approves it.
	Arguments jsontext.Value `json:"arguments"`
	Hosts     string         `json:"hosts"`
	// Rollout says how it goes, if not to all hosts at once.
	Rollout string    `json:"rollout,omitzero"`
	Grants  []string  `json:"grants"`
	Expires time.Time `json:"expires_utc"`
}
