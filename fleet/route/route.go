// Package route is the path of a call: validate, select hosts, check grants,
// record, send, merge. The gateway routes to many hosts; a node that is called
// directly routes to itself, by the same code.
package route

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/link"
	"fleetmcp/fleet/merge"
	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

// Daemon is what a gateway or a node does for a router.
type Daemon interface {
	// View returns the configuration of the moment.
	View() *View
	// Send runs an order on a host. Its errors are as those of link.Client.Call.
	Send(ctx context.Context, host *inventory.Host, order *link.Order, o link.Options) (tool.Output, error)
	// Describe says how a host is doing.
	Describe(host *inventory.Host) builtin.Host
	// Unprivileged returns the name of a host's unprivileged account, or "".
	Unprivileged(host *inventory.Host) string
	// Reload rereads the configuration, all or none, on a user's behalf.
	Reload(user string) (builtin.Reloaded, error)
}

// View is a policy and the hosts that it governs. It does not change, so one
// call sees one configuration.
type View struct {
	Policy *sshauth.Policy
	// Hosts are in natural order.
	Hosts []*inventory.Host
	// DefaultHost is the selector of a call that gives none, or "".
	DefaultHost string

	visible sync.Map // of []*inventory.Host, by *sshauth.User
}

// HostsOf returns the hosts on which the user has a grant. No others exist for them.
func (v *View) HostsOf(user *sshauth.User) []*inventory.Host {
	if hosts, ok := v.visible.Load(user); ok {
		return hosts.([]*inventory.Host)
	}
	var hosts []*inventory.Host
	for _, h := range v.Hosts {
		if user.Sees(h) {
			hosts = append(hosts, h)
		}
	}
	v.visible.Store(user, hosts)
	return hosts
}

// Router is a tool.Backend. Its exported fields are set before the first call.
type Router struct {
	Side   sshauth.Side
	Daemon Daemon
	Audit  *audit.Log
	// Redactor hides secrets in what is audited.
	Redactor *redact.Redactor
	Results  *merge.Store
	// Park, if set, holds a call until a second person approves it.
	Park func(call *Call) (tool.Output, error)
	// Intercept, if set, may claim a call for the daemon itself, by returning its body.
	Intercept func(call *Call) Body
	// Observe, if set, is told how each call ended.
	Observe func(entry *audit.Entry)

	room     *semaphore.Weighted
	roomOnce sync.Once
}

// Body answers a call that goes to no host.
type Body func(ctx context.Context, call *Call) (tool.Output, error)

// Call is a request on its way through the router.
type Call struct {
	*tool.Request
	ID     string
	View   *View
	Caller *sshauth.User
	Input  *tool.Input
	// Plan is set once the hosts are chosen.
	Plan *Plan
	// Kept asks the hosts to finish the call and remember it, whatever becomes of us.
	Kept bool
	// Entry is the call's line in the audit log, which each step adds to.
	Entry audit.Entry
}

// Call answers one request, and audits it however it ends.
func (r *Router) Call(ctx context.Context, req *tool.Request) (out tool.Output, err error) {
	c := &Call{Request: req, ID: NewID(), View: r.Daemon.View()}
	c.Entry = audit.Entry{Event: audit.Call, CallID: c.ID, User: req.User, Tool: req.Tool.Name, Status: tool.StatusOK}
	defer func() { r.Record(c, err) }()

	if err := r.Admit(c); err != nil {
		return tool.Output{}, err
	}
	if body := r.ownBody(c); body != nil {
		return body(ctx, c)
	}
	if c.Plan, err = r.Plan(c, c.Input.Host); err != nil {
		return tool.Output{}, err
	}
	if err := c.Plan.Narrow(c.Input, c.Plan.Allowed()); err != nil {
		return tool.Output{}, err
	}
	switch c.Plan.Approval {
	case sshauth.SecondPerson:
		if r.Park == nil {
			return tool.Output{}, tool.Denied("approval_required", "the %s refused: the grant %s needs a second person to approve this call, which only a running gateway arranges",
				r.Side, strings.Join(c.Plan.ApprovalBy, ", "))
		}
		if req.Indirect {
			return tool.Output{}, tool.Denied("approval_required", "the %s refused: the grant %s needs a second person to approve this; call %s to ask for that",
				r.Side, strings.Join(c.Plan.ApprovalBy, ", "), req.Tool.Name)
		}
		return r.Park(c)
	case sshauth.Confirm:
		if err := c.Confirm(); err != nil {
			return tool.Output{}, err
		}
	}

	if !c.Plan.Plain && !req.Unmerged {
		forHosts := *req
		forHosts.Args, c.Request = merge.Arguments(c.Input), &forHosts
	}
	answers := merge.NewCollector(c.Input, r.Results)
	defer answers.Close()
	if err := r.Run(ctx, c, c.Plan.Approval, answers.Add); err != nil {
		return tool.Output{}, err
	}
	return answers.Answer(merge.Options{Owner: req.User, Plain: c.Plan.Plain, Unmerged: req.Unmerged, Budget: req.Budget})
}

// Admit finds the caller in the call's view, and decodes the arguments.
func (r *Router) Admit(c *Call) (err error) {
	if c.Caller = c.View.Policy.Users[c.User]; c.Caller == nil {
		return tool.Denied("unknown_user", "the %s refused: %s is no longer in its policy", r.Side, c.User)
	}
	if c.Input, err = c.Tool.Decode(c.Args); err != nil {
		return err
	}
	c.Entry.Args = c.Input.Audit(r.Redactor)
	return nil
}

// Record audits a call that has ended.
func (r *Router) Record(c *Call, err error) {
	if _, asking := err.(*tool.Confirmation); asking { //nolint:errorlint // it is never wrapped
		err = tool.Denied("confirmation_required", "the caller was asked to confirm")
	}
	if err != nil {
		c.Entry.Fail(err)
	}
	r.Audit.Record(&c.Entry)
	if r.Observe != nil {
		r.Observe(&c.Entry)
	}
}

// Lists reports whether the user's list of tools shows this one.
func (r *Router) Lists(user string, t *tool.Tool) bool {
	u := r.Daemon.View().Policy.Users[user]
	return u != nil && u.Lists(t)
}

// NewID returns an id that cannot be guessed, and is safe in a file or unit name.
func NewID() string { return strings.ToLower(rand.Text()[:16]) }

// ValidID reports whether another daemon's id is as safe as one from NewID.
func ValidID(id string) bool {
	return id != "" && len(id) <= 64 && strings.Trim(id, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}
