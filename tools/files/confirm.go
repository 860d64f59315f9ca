package files

import (
	"errors"
	"strings"
	"time"

	"fleetmcp/tools/tool"
)

var confirmChange = tool.Define(tool.Spec[confirmArgs, confirmResult]{
	Name:          "confirm_change",
	Title:         "Keep a change",
	Doc:           "Keeps your write_file or edit_file made with revert_after. Check first that the host still works. It goes over a new connection, to prove the host reachable.",
	Effect:        tool.Change,
	Idempotent:    true,
	Commands:      []string{"confirm change CHANGE_ID"},
	Follows:       []string{"write_file", "edit_file"},
	NewConnection: true,
	Run:           confirm,
})

// RevertDue undoes an account's changes whose time has run out, or whose call
// died. It is in no catalogue: the node has each account's worker run it at
// start, and whenever a call of that account, this one included, asks to be woken.
var RevertDue = tool.Define(tool.Spec[struct{}, Reversals]{
	Name:    "revert_due",
	Effect:  tool.Change,
	Timeout: func(struct{}) time.Duration { return tool.DefaultTimeout + reloadTime },
	Run:     revertDue,
})

type confirmArgs struct {
	ChangeID changeID `json:"change_id"`
}

type confirmResult struct {
	ChangeID changeID  `json:"change_id" redact:"done"`
	Path     tool.Path `json:"path"`
	State    string    `json:"state" doc:"confirmed"`
}

const changePrefix = "chg-"

// A changeID is changePrefix and the id of the call. It is safe as a file name.
type changeID string

// UnmarshalText refuses what cannot be an id.
func (id *changeID) UnmarshalText(text []byte) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	if s := string(text); !strings.HasPrefix(s, changePrefix) || len(s) > 100 || strings.Trim(s, allowed) != "" {
		return errors.New("give the change_id that write_file or edit_file returned, which starts with " + changePrefix)
	}
	*id = changeID(text)
	return nil
}

// The states of a change that may be undone.
const (
	stateApplying   = "applying" // its call is at work, or died at it
	statePending    = "pending"
	stateConfirmed  = "confirmed"
	stateReverted   = "reverted"
	stateSuperseded = "superseded" // someone changed the file since, so it was left alone
)

// A Reversal is what became of one overdue change.
type Reversal struct {
	CallID string    `json:"call_id"`
	Caller string    `json:"caller"`
	Path   tool.Path `json:"path"`
	// State is reverted or superseded. It is empty if the file could not be restored yet.
	State   string `json:"state"`
	Problem string `json:"problem,omitzero"`
}

// Reversals is the result of [RevertDue].
type Reversals struct {
	Done []Reversal `json:"done,omitempty"`
}
