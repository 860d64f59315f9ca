package route

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/tools/tool"
)

// Plan is the hosts of a call, and what the grants say of each.
type Plan struct {
	Targets []Target
	// Plain says that the call named one host, and gets that host's own result.
	Plain bool
	// Approval is the strictest that any allowed host needs, and ApprovalBy the grants that ask for it.
	Approval   sshauth.Approval
	ApprovalBy []string
}

// Target is one host of a plan, with a decision or else a refusal.
type Target struct {
	Host *inventory.Host
	// Decision is shared by the hosts on which the same grants apply.
	Decision *sshauth.Decision
	Refusal  error
}

// Select resolves a selector among the hosts that exist for the caller.
func (c *Call) Select(text string) ([]*inventory.Host, inventory.Selector, error) {
	if text = cmp.Or(text, c.View.DefaultHost); text == "" {
		return nil, inventory.Selector{}, tool.Invalid("missing_host", `%s needs host: a name from list_hosts, a selector, or "all"`, c.Tool.Name)
	}
	selector, err := inventory.ParseSelector(text)
	if err != nil {
		return nil, selector, tool.Invalid("invalid_host", "%v", err)
	}
	hosts, err := selector.Resolve(c.View.HostsOf(c.Caller))
	if err != nil {
		return nil, selector, tool.Invalid("unknown_host", "%v", err)
	}
	return hosts, selector, nil
}

// Plan checks the caller's grants for the call on each host of a selector.
func (r *Router) Plan(c *Call, selector string) (*Plan, error) {
	hosts, parsed, err := c.Select(selector)
	if err != nil {
		return nil, err
	}
	account, err := sshauth.AccountAsked(c.Input)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Targets: make([]Target, len(hosts)), Plain: parsed.Plain()}
	decisions := map[string]*sshauth.Decision{}
	var key []byte
	for i, host := range hosts {
		q := sshauth.Question{Side: r.Side, User: c.Caller, Host: host, Input: c.Input, Account: account, Unprivileged: r.Daemon.Unprivileged(host)}
		key = q.AppendKey(key[:0])
		if decisions[string(key)] == nil {
			d, err := c.View.Policy.Decide(q)
			if err != nil {
				plan.Targets[i] = Target{Host: host, Refusal: err}
				continue
			}
			decisions[string(key)] = &d
			plan.require(d)
		}
		plan.Targets[i] = Target{Host: host, Decision: decisions[string(key)]}
	}
	c.Entry.Hosts = inventory.Fold(inventory.Names(hosts))
	return plan, nil
}

func (p *Plan) require(d sshauth.Decision) {
	if !p.Approval.Covers(d.Approval) {
		p.Approval, p.ApprovalBy = d.Approval, nil
	}
	if d.Approval == p.Approval {
		p.ApprovalBy = slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.ApprovalBy, d.ApprovalBy))))
	}
}

// Allowed counts the hosts on which the call would run.
func (p *Plan) Allowed() int {
	n := 0
	for _, t := range p.Targets {
		if t.Decision != nil {
			n++
		}
	}
	return n
}

// Narrow keeps the permits whose max_hosts let a change touch that many hosts
// at once. If that leaves any host without one, nothing is to run.
func (p *Plan) Narrow(in *tool.Input, atOnce int) error {
	if !in.Effect.Changes() || in.Tool.Follows != nil {
		return nil
	}
	for _, t := range p.Targets {
		if t.Decision == nil {
			continue
		}
		widest := t.Decision.Widest()
		if widest.MaxHosts < atOnce {
			return tool.Denied("too_many_hosts", "the gateway refused: this would change %d hosts at once, and the grant %s has max_hosts = %d; "+
				"use start_rollout (fleetctl --batch), which goes in batches and stops at a failure", atOnce, widest.Grant, widest.MaxHosts)
		}
		t.Decision.Permits = slices.DeleteFunc(t.Decision.Permits, func(p sshauth.Permit) bool { return p.MaxHosts < atOnce })
	}
	return nil
}

// Confirm returns the question to ask, unless the caller has just agreed to
// this very call on these very hosts.
func (c *Call) Confirm() error {
	const longest = 8000
	digest := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", c.User, c.Tool.Name, c.Args, c.Entry.Hosts)))
	if c.Confirmed == digest {
		return nil
	}
	args := string(c.Args)
	if len(args) > longest {
		// Each argument must be seen, so long contents give way to their size and hash.
		args = string(c.Input.Audit(nil))
	}
	return &tool.Confirmation{
		Digest: digest,
		Question: fmt.Sprintf("Run %s on %s with %s? (The grant %s asks for confirmation.)",
			c.Tool.Name, c.Entry.Hosts, cmp.Or(args, "no arguments"), strings.Join(c.Plan.ApprovalBy, ", ")),
	}
}
