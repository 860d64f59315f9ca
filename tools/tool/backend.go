package tool

import "context"

// DefaultBudget is how many characters an answer may have.
const DefaultBudget = 30000

// Backend runs calls for the MCP adapter. The gateway and the node each are one.
type Backend interface {
	// Call answers a request. An error means that there is no answer to show: a
	// *Confirmation, or anything else, to which AsError gives a status and a code.
	Call(ctx context.Context, req *Request) (Output, error)
	// Lists reports whether the user's list of tools shows this one.
	Lists(user string, t *Tool) bool
}

// Request is one call by an authenticated user.
type Request struct {
	User string
	Tool *Tool
	// Args are the arguments as they were sent. The backend decodes them, so
	// that a wrong call is audited too.
	Args []byte
	// Budget is the most characters that the answer may have; 0 lifts it.
	Budget int
	// Unmerged asks for one entry per host.
	Unmerged bool
	// Indirect marks a call made for a resource, a completion or a status page,
	// which has no way to wait for an approval.
	Indirect bool
	// Confirmed is the Digest of a Confirmation that the user has just accepted.
	Confirmed string
	// Progress, if set, takes reports until Call returns. It must not block.
	Progress func(Progress)
}

// Confirmation is the error of a call that waits for its caller's consent. Nothing has run.
type Confirmation struct {
	// Question names the tool, the arguments and the hosts.
	Question string
	// Digest binds the consent to the user, the tool, the arguments and the resolved hosts.
	Digest string
}

func (c *Confirmation) Error() string { return "this call needs confirmation: " + c.Question }
