//go:build linux

package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/link"
	"fleetmcp/fleet/route"
	"fleetmcp/node/worker"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools/command"
	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

// gatewayLink is one gateway's link to this node.
type gatewayLink struct {
	*Node
	// user is the gateway's name in this node's policy.
	user         string
	since        time.Time
	redactionKey []byte
	redactor     *redact.Redactor
}

// serveLink answers a gateway until it hangs up or stopping ends.
func (n *Node) serveLink(ctx, stopping context.Context, user string, conn io.ReadWriteCloser) error {
	gateway, err := link.Accept(ctx, conn, n.hello())
	if err != nil {
		return err
	}
	g := &gatewayLink{Node: n, user: user, since: connectedAt(ctx), redactionKey: gateway.Peer.RedactionKey}
	if len(g.redactionKey) == 0 {
		g.redactionKey = n.redactionKey
	}
	g.redactor = redact.New(g.redactionKey)
	defer context.AfterFunc(stopping, func() { gateway.Goodbye(ctx) })()
	return gateway.Serve(ctx, g.answer)
}

func (g *gatewayLink) answer(ctx context.Context, request []byte, events func(tool.Event)) (tool.Output, error) {
	order, err := link.DecodeOrder(request)
	switch key := (keptKey{g.user, order.Caller, order.ID}); {
	case err != nil || !route.ValidID(order.ID) || sshauth.ValidName(order.Caller) != nil:
		return tool.Output{}, tool.Invalid("invalid_request", "this is not an order with an id and a caller")
	case order.Tool == link.Recall:
		return g.kept.recall(ctx, key, string(order.Args))
	case order.Kept:
		return g.kept.run(ctx, key, func(ctx context.Context) (tool.Output, error) { return g.call(ctx, order, events) })
	}
	return g.call(ctx, order, events)
}

// call is the path of a gateway's call on a node.
func (g *gatewayLink) call(ctx context.Context, order *link.Order, events func(tool.Event)) (out tool.Output, err error) {
	entry := audit.Entry{Event: audit.Call, CallID: order.ID, User: order.Caller, Via: g.user, Status: tool.StatusOK}
	defer func() {
		if err != nil {
			entry.Fail(err)
		} else if out.Failed {
			entry.Status = tool.StatusFailed
		}
		g.audit.Record(&entry)
	}()

	if err := g.decode(order, &entry); err != nil {
		return out, err
	}
	attempts, err := g.authorise(order)
	if err != nil {
		return out, err
	}
	if strings.HasPrefix(order.Tool, route.AskPrefix) {
		return g.verdict(order.Input, attempts)
	}
	if order.Input.Effect.Changes() {
		start := entry
		start.Grant, start.Account = attempts[0].grant, cmp.Or(attempts[0].account, g.unprivileged)
		if err := g.audit.Begin(start); err != nil {
			return out, err
		}
	}
	job := worker.Job{ID: order.ID, Caller: order.Caller, RedactionKey: g.redactionKey, ConnectedAt: g.since}
	out, used, err := g.run(ctx, order.Input, job, attempts, events)
	entry.Grant, entry.Account = used.grant, used.account
	return out, err
}

func (g *gatewayLink) decode(order *link.Order, entry *audit.Entry) error {
	t, err := g.tools.Find(strings.TrimPrefix(order.Tool, route.AskPrefix))
	if err != nil {
		return tool.Failed("unknown_tool", "this host's agent has no tool %.40q: upgrade it", order.Tool)
	}
	entry.Tool = order.Tool
	if order.Input, err = t.Decode(order.Args); err != nil {
		return err
	}
	entry.Args = order.Input.Audit(g.redactor)
	return nil
}

// attempt is one way in which a call is allowed, as far as that can be told without the machine.
type attempt struct {
	account string // "" for the unprivileged one
	grant   string
	limits  []tool.Limit
	reveal  bool
}

// authorise pairs each of the caller's grants with each of the node's that allows the same.
func (g *gatewayLink) authorise(order *link.Order) (attempts []attempt, refusal error) {
	view := g.View()
	user := view.Policy.Users[g.user]
	if user == nil || !user.Gateway {
		return nil, errNotGateway(g.user)
	}
	for _, theirs := range order.Permits {
		if theirs.Account != "" && sshauth.ValidAccount(theirs.Account) != nil {
			return nil, tool.Invalid("invalid_run_as", "%.40q is not an account's name", theirs.Account)
		}
		decision, err := view.Policy.Decide(sshauth.Question{
			Side: sshauth.Node, User: user, Host: view.Hosts[0], Input: order.Input,
			Account: cmp.Or(theirs.Account, g.unprivileged), Unprivileged: g.unprivileged,
		})
		if err == nil && !order.Approved.Covers(decision.Approval) {
			return nil, tool.Denied("approval_required", "the node refused: its grant %s has approval = %q, so the gateway's grant needs that too",
				strings.Join(decision.ApprovalBy, ", "), decision.Approval)
		}
		refusal = cmp.Or(refusal, err)
		for _, ours := range decision.Permits {
			attempts = append(attempts, attempt{
				account: ours.Account, grant: theirs.Grant + "," + ours.Grant,
				limits: []tool.Limit{theirs.Limit, ours.Limit}, reveal: theirs.Reveal && ours.Reveal,
			})
		}
	}
	if len(attempts) == 0 {
		return nil, cmp.Or(refusal, tool.Denied("not_granted", "the node refused: the gateway sent no grant"))
	}
	return attempts, nil
}

// verdict answers a gateway that only asks how a call would be decided.
func (g *gatewayLink) verdict(in *tool.Input, attempts []attempt) (out tool.Output, err error) {
	var best admin.Verdict
	for _, a := range attempts {
		if err := (tool.Limits{Grants: a.limits, Protected: g.workers.Protected()}).CheckTargets(in.Targets); err != nil {
			return out, err
		}
		best = route.Better(best, route.VerdictOf(in, a.grant, cmp.Or(a.account, g.unprivileged), a.limits...))
	}
	out.JSON, err = json.Marshal(best)
	return out, err
}

func errNotGateway(user string) error {
	return tool.Denied("not_gateway", "the node refused: only a user with gateway = true may name a caller, and %s is none", user)
}

// run has a worker try the attempts in order, until one is within its limits.
func (n *Node) run(ctx context.Context, in *tool.Input, job worker.Job, attempts []attempt, events func(tool.Event)) (out tool.Output, used attempt, err error) {
	job.Tool, job.Args, job.Undoes = in.Tool.Name, in.Raw, n.undoer != nil
	if list, ok := in.Args.(*command.ListJobsArgs); ok && list.JobID == "" && len(attempts) > 1 {
		return n.listJobs(ctx, in, job, attempts)
	}
	var first *tool.Error
	for _, used = range attempts {
		used.account = cmp.Or(used.account, n.unprivileged)
		job.Limits, job.Reveal = used.limits, used.reveal
		out, err = n.workers.Run(ctx, used.account, in, &job, n.undoer.watch(used.account, events))
		failure, failed := errors.AsType[*tool.Error](err)
		switch {
		case !failed:
			return out, used, nil
		case failure.Code == tool.CodeOutsideLimit, in.Tool.Follows != nil && strings.HasSuffix(failure.Code, "_not_found"):
			first = cmp.Or(first, failure)
			continue
		case failure.Code == "permission_denied" && used.account != "root" && !strings.Contains(failure.Message, "run_as"):
			failure.Message += fmt.Sprintf("; the call ran as %s, and run_as chooses another account that you have a grant for", used.account)
		}
		return out, used, failure
	}
	return out, used, first
}

// listJobs asks the worker of each account, since each knows only its own jobs.
func (n *Node) listJobs(ctx context.Context, in *tool.Input, job worker.Job, attempts []attempt) (out tool.Output, used attempt, err error) {
	var lists []command.JobList
	for i, a := range attempts {
		if slices.IndexFunc(attempts, func(other attempt) bool { return other.account == a.account }) < i {
			continue
		}
		var list command.JobList
		if out, used, err = n.run(ctx, in, job, attempts[i:i+1], nil); err == nil {
			err = json.Unmarshal(out.JSON, &list)
		}
		// An account that cannot run here has no jobs here.
		if err != nil && !slices.Contains([]string{"unknown_account", "account_unavailable"}, tool.AsError(err).Code) {
			return out, used, err
		}
		lists = append(lists, list)
	}
	out, err = in.Encode(command.Combine(in.Query, nil, lists), nil)
	return out, used, err
}

type connectedAtKey struct{}

// connectedAt returns when the caller's connection was made.
func connectedAt(ctx context.Context) time.Time {
	at, _ := ctx.Value(connectedAtKey{}).(time.Time)
	return at
}

func connected(ctx context.Context, at time.Time) context.Context {
	return context.WithValue(ctx, connectedAtKey{}, at)
}
