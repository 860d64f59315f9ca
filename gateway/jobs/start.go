package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/route"
	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools/tool"
)

const (
	defaultSettle = 5 * time.Second
	maxSettle     = 24 * time.Hour
	// shownBatches keeps the answer short, where a dry run shows them all.
	shownBatches = 20
)

// call returns a call by a user under the policy of the moment, with its plan.
func (m *Manager) call(user, name string, args []byte, selector string) (*route.Call, error) {
	c := &route.Call{Request: &tool.Request{User: user, Args: args}, ID: route.NewID(), View: m.Router.Daemon.View()}
	c.Entry = audit.Entry{Event: audit.Call, CallID: c.ID, User: user, Tool: name, Hosts: selector, Status: tool.StatusOK}
	var err error
	if c.Tool, err = m.Tools.Find(name); err != nil {
		return c, err
	}
	if c.Tool.Fleet {
		return c, tool.Invalid("invalid_tool", "%s runs on no host", name)
	}
	if err := m.Router.Admit(c); err != nil {
		return c, err
	}
	c.Plan, err = m.Router.Plan(c, selector)
	return c, err
}

// plan is call for what must be allowed on every host.
func (m *Manager) plan(user, name string, arguments builtin.ToolArguments, selector string) (*route.Call, error) {
	if arguments["host"] != nil {
		return nil, tool.Invalid("invalid_arguments", "the rollout's host chooses the hosts: take host out of the arguments of %s", name)
	}
	args, err := json.Marshal(arguments, json.Deterministic(true))
	if err != nil {
		return nil, err
	}
	c, err := m.call(user, name, args, selector)
	if err != nil {
		return nil, err
	}
	for _, target := range c.Plan.Targets {
		if target.Refusal != nil {
			return nil, fmt.Errorf("nothing was started: on %s, %w", target.Host.Name, target.Refusal)
		}
	}
	return c, nil
}

func (m *Manager) startRollout(_ context.Context, c *route.Call) (out tool.Output, err error) {
	args := c.Input.Args.(*builtin.RolloutArgs)
	if strings.TrimSpace(args.Host) == "" {
		return out, tool.Invalid("invalid_host", "host is empty: name the hosts to change")
	}
	change, err := m.plan(c.User, args.Tool, args.Arguments, args.Host)
	if err != nil {
		return out, err
	}
	c.Entry.Hosts = change.Entry.Hosts
	s, err := m.specOf(change, args)
	if err != nil {
		return out, err
	}
	s.ID = rolloutPrefix + c.ID
	started := s.started()
	if args.DryRun {
		started.State, started.Note = "planned", "nothing has run"
		if s.Approval != "" {
			started.Note += fmt.Sprintf("; it would need approval = %q", s.Approval)
		}
		return m.Router.Answer(c, &started)
	}
	if s.Approval == sshauth.Confirm {
		change.Confirmed = c.Confirmed
		if question, ok := errors.AsType[*tool.Confirmation](change.Confirm()); ok {
			question.Question += " It goes " + s.manner() + "."
			return out, question
		}
	}
	if len(started.Batches) > shownBatches {
		started.Batches = append(started.Batches[:shownBatches], fmt.Sprintf("and %d more", len(s.Batches)-shownBatches))
	}
	return m.begin(c, s, started)
}

func (m *Manager) specOf(change *route.Call, args *builtin.RolloutArgs) (spec, error) {
	s := newSpec(change)
	s.MaxFailures, s.Check = args.MaxFailures, args.Check
	hosts, widest := s.Batches[0], len(s.Batches[0])
	for _, target := range change.Plan.Targets {
		widest = min(widest, target.Decision.Widest().MaxHosts)
	}
	canary, batch := min(args.Canary, len(hosts)), min(cmp.Or(args.Batch, max(1, min(widest, len(hosts)/5))), len(hosts))
	s.Batches = slices.AppendSeq([][]string{hosts[:canary]}, slices.Chunk(hosts[canary:], batch))
	touched := touchedBy(s.Tool, s.Args)
	if s.Check != nil || touched.watch() != nil {
		s.Settle = tool.Duration(defaultSettle)
	}
	s.Settle = *cmp.Or(args.Settle, &s.Settle)

	switch atOnce := max(canary, batch); {
	case !change.Input.Effect.Changes() || change.Tool.Follows != nil:
		return s, tool.Invalid("invalid_tool", "this call of %s needs no rollout: make it directly, on any number of hosts", args.Tool)
	case touched.background:
		return s, tool.Invalid("invalid_arguments", "a rollout must see each command end: leave out background, and set timeout")
	case time.Duration(s.Settle) > maxSettle:
		return s, tool.Invalid("invalid_settle", "settle is at most %s", maxSettle)
	case touched.revertAfter != 0 && touched.revertAfter <= s.Settle:
		return s, tool.Invalid("invalid_settle", "the edit would undo itself before it is checked: make revert_after longer than settle, which is %s", time.Duration(s.Settle))
	case atOnce > widest:
		return s, tool.Denied("too_many_hosts", "the gateway refused: canary and batch cannot exceed your grant's max_hosts, which is %d", widest)
	case s.Check != nil:
		return s, m.vetCheck(change.User, s.Check, args.Host)
	}
	return s, nil
}

// newSpec returns the job that makes a call on all its allowed hosts at once.
func newSpec(c *route.Call) spec {
	var hosts []string
	for _, target := range c.Plan.Targets {
		if target.Decision != nil {
			hosts = append(hosts, target.Host.Name)
		}
	}
	s := spec{Tool: c.Tool.Name, Args: c.Args, Batches: [][]string{hosts}, Approval: c.Plan.Approval, ApprovalBy: c.Plan.ApprovalBy}
	if len(s.Args) == 0 {
		s.Args = []byte("{}")
	}
	s.Summary = fmt.Sprintf("%s %.300s on %s", s.Tool, c.Entry.Args, inventory.Fold(hosts))
	return s
}

// park holds a direct call until a second person approves it.
func (m *Manager) park(c *route.Call) (tool.Output, error) {
	s := newSpec(c)
	s.ID, s.Plain = callPrefix+c.ID, c.Plan.Plain
	started := builtin.Started{Tool: s.Tool, Hosts: inventory.Fold(s.Batches[0])}
	if left := len(c.Plan.Targets) - c.Plan.Allowed(); left > 0 {
		started.Note = fmt.Sprintf("%d selected hosts are left out, since no grant allows the call there; ", left)
	}
	// The answer is not the tool's, so the tool's fields and rows do not apply to it.
	c.Input = &tool.Input{Tool: builtin.StartRollout, Args: new(builtin.RolloutArgs)}
	return m.begin(c, s, started)
}

func (m *Manager) begin(c *route.Call, s spec, started builtin.Started) (tool.Output, error) {
	j, err := m.add(c, s)
	if err != nil {
		return tool.Output{}, err
	}
	started.JobID, started.State, started.Expires = j.ID, "running", j.Expires
	if s.Approval == sshauth.SecondPerson {
		started.State = builtin.PendingApproval
		started.Note += fmt.Sprintf(`nothing has run: another user who approves the grant %s must run "fleetctl approve %s"; then `, strings.Join(s.ApprovalBy, ", "), j.ID)
	}
	started.Note += "list_jobs with this job_id and wait gives the outcome"
	return m.Router.Answer(c, &started)
}

func (s *spec) started() builtin.Started {
	started := builtin.Started{Tool: s.Tool, Hosts: inventory.Fold(slices.Concat(s.Batches...)), Settle: time.Duration(s.Settle).String(), Check: s.health()}
	for _, batch := range s.Batches {
		started.Batches = append(started.Batches, inventory.Fold(batch))
	}
	return started
}

// manner says how a rollout goes, for whoever consents to it.
func (s *spec) manner() string {
	widest := slices.MaxFunc(s.Batches, func(a, b []string) int { return len(a) - len(b) })
	return fmt.Sprintf("to %s first, then to up to %d at a time, until more than %d fail; healthy after %s means that %s",
		inventory.Fold(s.Batches[0]), len(widest), s.MaxFailures, time.Duration(s.Settle), s.health())
}
