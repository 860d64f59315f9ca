package route

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/link"
	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools/tool"
)

// AskPrefix, before the tool of an order, asks a node for its verdict in place
// of the call. A node that does not know it finds no such tool, and runs nothing.
const AskPrefix = "can-i:"

const askTimeout = 5 * time.Second

// OfferCanI lets a user ask how a call of one of the tools would be decided.
func (r *Router) OfferCanI(ops admin.Handlers, user string, tools tool.Catalogue) {
	admin.CanI.Handle(ops, func(ctx context.Context, request admin.CanIRequest) (verdicts []admin.Verdict, err error) {
		t, err := tools.Find(request.Tool)
		if err != nil {
			return nil, err
		}
		c := &Call{Request: &tool.Request{User: cmp.Or(request.As, user), Tool: t, Args: request.Args}, ID: NewID(), View: r.Daemon.View()}
		c.Entry = audit.Entry{Event: audit.Call, CallID: c.ID, User: user, Tool: AskPrefix + t.Name, Status: tool.StatusOK}
		defer func() {
			if err != nil {
				c.Entry.Fail(err)
			}
			r.Audit.Record(&c.Entry)
		}()
		switch users := c.View.Policy.Users; {
		case c.User != user && (users[user] == nil || !users[user].Admin):
			return nil, tool.Denied("not_admin", "the %s refused: asking about another user needs admin = true under [users.%s]", r.Side, user)
		case users[c.User] == nil:
			return nil, tool.Invalid("unknown_user", "there is no user %.80q", c.User)
		}
		return r.canI(ctx, c, user)
	})
}

func (r *Router) canI(ctx context.Context, c *Call, asker string) (_ []admin.Verdict, err error) {
	if err := r.Admit(c); err != nil {
		return nil, err
	}
	if c.Tool.Fleet {
		return []admin.Verdict{ownVerdict(c)}, nil
	}
	if c.Plan, err = r.Plan(c, c.Input.Host); err != nil {
		return nil, err
	}
	if err := c.Plan.Narrow(c.Input, c.Plan.Allowed()); err != nil {
		return []admin.Verdict{{Hosts: c.Entry.Hosts, Answer: admin.No, Reason: err.Error()}}, nil //nolint:nilerr // it is the answer
	}

	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	orders := c.orders(c.Plan.Approval)
	for _, order := range orders {
		order.Caller, order.Tool = asker, AskPrefix+order.Tool
	}
	verdicts := make([]admin.Verdict, len(c.Plan.Targets))
	var asking sync.WaitGroup
	for i, target := range c.Plan.Targets {
		asking.Go(func() { verdicts[i] = r.verdict(ctx, c, target, orders[target.Decision]) })
	}
	asking.Wait()
	return foldVerdicts(c.Plan.Targets, verdicts), nil
}

func ownVerdict(c *Call) admin.Verdict {
	switch {
	case c.Tool == builtin.ReloadConfig && !c.Caller.Admin:
		return admin.Verdict{Answer: admin.No, Reason: "it needs admin = true under [users." + c.User + "]"}
	case c.Tool.Describe().Args.Find("tool") != nil:
		return admin.Verdict{Answer: admin.Maybe, Reason: "it depends on the tool that it runs: ask about that"}
	}
	return admin.Verdict{Answer: admin.Yes, Reason: "the fleet's own tools need no grant"}
}

func (r *Router) verdict(ctx context.Context, c *Call, target Target, order *link.Order) admin.Verdict {
	switch {
	case target.Refusal != nil:
		return admin.Verdict{Answer: admin.No, Reason: target.Refusal.Error()}
	case c.Plan.Approval == sshauth.SecondPerson && r.Park == nil:
		return admin.Verdict{Answer: admin.No, Reason: "it needs a second person's approval, which only a running gateway arranges"}
	}
	var v admin.Verdict
	for _, permit := range order.Permits {
		v = Better(v, VerdictOf(c.Input, permit.Grant, cmp.Or(permit.Account, r.Daemon.Unprivileged(target.Host)), permit.Limit))
	}
	if r.Side == sshauth.Gateway {
		var theirs admin.Verdict
		out, err := r.Daemon.Send(ctx, target.Host, order, link.Options{Unasked: minUnasked})
		if err == nil {
			err = json.Unmarshal(out.JSON, &theirs)
		}
		switch {
		case err == nil:
			v = theirs
		case tool.AsError(err).Status == tool.StatusDenied:
			return admin.Verdict{Answer: admin.No, Reason: err.Error()}
		default:
			v.Answer, v.Reason = admin.Maybe, "the node's own policy could not be asked: "+Explain(err, tool.Read).Message
		}
	}
	v.Hosts, v.Approval = "", string(c.Plan.Approval)
	return v
}

// VerdictOf is the verdict of one way in which grants allow a call.
func VerdictOf(in *tool.Input, grant, account string, limits ...tool.Limit) admin.Verdict {
	v := admin.Verdict{Answer: admin.Yes, Grant: grant, Account: account}
	if conditions := sshauth.Unsettled(in.Targets, limits...); conditions != nil {
		v.Answer, v.Reason = admin.Maybe, "only if "+strings.Join(conditions, ", and ")
	}
	return v
}

// Better returns the earlier verdict, unless there is none or only the later one is sure.
func Better(earlier, later admin.Verdict) admin.Verdict {
	if earlier.Answer == "" || earlier.Answer != admin.Yes && later.Answer == admin.Yes {
		return later
	}
	return earlier
}

func foldVerdicts(targets []Target, verdicts []admin.Verdict) (folded []admin.Verdict) {
	hosts := map[admin.Verdict][]string{}
	for i, v := range verdicts {
		if hosts[v] == nil {
			folded = append(folded, v)
		}
		hosts[v] = append(hosts[v], targets[i].Host.Name)
	}
	for i, v := range folded {
		folded[i].Hosts = inventory.Fold(hosts[v])
	}
	return folded
}
