package jobs

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/errgroup"

	"fleetmcp/fleet/link"
	"fleetmcp/fleet/merge"
	"fleetmcp/fleet/route"
	"fleetmcp/inventory"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools/command"
	"fleetmcp/tools/tool"
)

const (
	// recallPatience is how long a host that was lost in mid-step has to come back and tell.
	recallPatience = 20 * time.Second
	storeRetry     = 2 * time.Second
	// The most of the hosts' answers that is kept, for one batch of a rollout and for a parked call.
	batchBudget, callBudget = 4000, 1 << 20
)

// run takes a job to its end. If the gateway stops first, the next one goes on from the log.
func (m *Manager) run(j *job) {
	failures := 0
	for i, batch := range j.Batches {
		begun := j.hosts(batch, func(s step) bool { return s.Status != stepWaiting })
		if len(begun) == 0 && (failures > j.MaxFailures || j.halt.Err() != nil) {
			break
		}
		if m.apply(j, i, batch) != nil || m.verify(j, batch) != nil {
			return
		}
		failures += len(j.hosts(batch, func(s step) bool { return s.done() && s.Status != tool.StatusOK }))
	}

	all := slices.Concat(j.Batches...)
	skipped := len(j.hosts(all, func(s step) bool { return !s.done() }))
	end := event{State: command.JobSucceeded, Note: fmt.Sprintf("of %d hosts, %d are ok, %d are not, and %d were skipped", len(all), len(all)-failures-skipped, failures, skipped)}
	switch {
	case j.halt.Err() != nil && (skipped > 0 || failures > 0):
		end.State = command.JobCancelled
	case failures > 0:
		end.State = command.JobFailed
	}
	if m.persist(j, end) == nil {
		m.Router.Audit.Record(&audit.Entry{Event: audit.Admin, User: j.Owner, Tool: "job", Message: j.ID + " " + end.State + ": " + end.Note})
	}
}

// persist waits out a full disk, since a job must not get ahead of its log.
func (m *Manager) persist(j *job, e event) error {
	for reported := false; m.ctx.Err() == nil; reported = true {
		err := j.record(e)
		if err == nil {
			return nil
		} else if !reported {
			slog.Error("a job waits until its progress can be stored", "job", j.ID, "error", err)
		}
		sleep(m.ctx, storeRetry)
	}
	return m.ctx.Err()
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// apply makes the change on those hosts of a batch that do not have an outcome yet.
func (m *Manager) apply(j *job, index int, batch []string) error {
	hosts := j.hosts(batch, func(s step) bool { return s.Status == stepWaiting || s.Status == stepSent })
	if len(hosts) == 0 {
		return nil
	}
	options := merge.Options{Owner: j.Owner, Plain: j.Plain, Budget: callBudget}
	if j.isRollout() {
		options.Budget = batchBudget
		if err := m.persist(j, event{Output: fmt.Sprintf("batch %d of %d: %s\n", index+1, len(j.Batches), inventory.Fold(hosts))}); err != nil {
			return err
		}
	}
	var (
		all     errgroup.Group
		answers *merge.Collector
		first   sync.Once
	)
	for _, host := range hosts {
		all.Go(func() error {
			in, outcome, err := m.applyTo(j, host, len(batch))
			if in != nil && outcome.Host != "" {
				first.Do(func() { answers = merge.NewCollector(in, m.Router.Results) })
				answers.Add(outcome)
			}
			return err
		})
	}
	err := all.Wait()
	if answers == nil {
		return err
	}
	defer answers.Close()
	if out, none := answers.Answer(options); none == nil && err == nil {
		return m.persist(j, event{Output: string(out.JSON) + "\n"})
	}
	return err
}

// applyTo is one host's step. It returns no outcome for a host that a cancel has spared.
func (m *Manager) applyTo(j *job, host string, atOnce int) (in *tool.Input, outcome merge.Outcome, err error) {
	s := j.stepOf(host)
	// A step that was sent may have run. Only the host's word that it has not lets it be sent.
	if s.Status == stepSent {
		if in, outcome = m.recall(j, s); outcome.Err != nil && outcome.Err.Code == link.CodeNeverRan {
			s, outcome = step{Host: host}, merge.Outcome{}
		}
	}
	if s.Status == stepWaiting && j.halt.Err() != nil {
		return nil, outcome, m.persist(j, event{Step: &s})
	}
	if s.Status == stepWaiting {
		if in, outcome, err = m.send(j, &s, atOnce); err != nil {
			return nil, outcome, err
		}
		if outcome.Err != nil && outcome.Err.Status == tool.StatusUnknown {
			_, outcome = m.recall(j, s)
		}
	}

	var result struct {
		Change   string `json:"change_id"`
		Problem  string `json:"problem"`
		ExitCode *int   `json:"exit_code"`
	}
	_ = json.Unmarshal(outcome.Result, &result) // few tools have these
	switch s = (step{Host: host, Status: tool.StatusOK}); {
	case outcome.Err != nil:
		s.Status, s.Code, s.Message = outcome.Err.Status, outcome.Err.Code, outcome.Err.Message
	case outcome.Failed && result.Problem == "" && result.ExitCode != nil:
		s.Status, s.Code, s.Message = tool.StatusFailed, "failed", fmt.Sprint("exit code ", *result.ExitCode)
	case outcome.Failed:
		s.Status, s.Code, s.Message = tool.StatusFailed, "failed", cmp.Or(result.Problem, "the result, in the job's output, reports a failure")
	case j.isRollout():
		s.Status, s.Change, s.Mark = stepApplied, result.Change, m.mark(j, host)
	}
	if !slices.Contains([]tool.Status{tool.StatusOK, stepApplied, tool.StatusDenied, tool.StatusUnreachable, tool.StatusUnknown}, s.Status) {
		s.Status = tool.StatusFailed
	}
	return in, outcome, m.persist(j, event{Step: &s})
}

// send checks the grants of the moment, records the step, and only then sends it.
func (m *Manager) send(j *job, s *step, atOnce int) (_ *tool.Input, outcome merge.Outcome, err error) {
	instance := m.Instance(m.ctx, s.Host)
	c, refusal := m.authorise(j, s.Host, atOnce)
	c.Entry.Message = "for " + j.ID
	defer func() { m.Router.Record(c, refusal) }()
	if refusal == nil && c.Input.Effect.Changes() {
		c.Kept = true
		s.Status, s.Call, s.Instance = stepSent, c.ID, instance
		if err := m.persist(j, event{Step: s}); err != nil {
			return nil, outcome, err
		}
	}
	if refusal == nil {
		refusal = m.Router.Run(m.ctx, c, j.Approval, keep(&outcome))
	}
	if refusal != nil {
		outcome = merge.Outcome{Host: s.Host, Err: tool.AsError(refusal)}
	}
	return c.Input, outcome, m.ctx.Err()
}

func keep(outcome *merge.Outcome) func(merge.Outcome) {
	return func(o merge.Outcome) { *outcome = o }
}

// authorise plans a step as if it were asked for now, with the consent that the job has.
func (m *Manager) authorise(j *job, host string, atOnce int) (*route.Call, error) {
	c, err := m.call(j.Owner, j.Tool, j.Args, host)
	switch {
	case err != nil && tool.AsError(err).Code == "unknown_host":
		return c, tool.Denied("unknown_host", "the host has been removed, or you no longer have a grant on it")
	case err != nil:
		return c, err
	case c.Plan.Targets[0].Host.Name != host: // only its address is spelt so
		return c, tool.Denied("unknown_host", "the host has been removed")
	case c.Plan.Targets[0].Refusal != nil:
		return c, c.Plan.Targets[0].Refusal
	case !j.Approval.Covers(c.Plan.Approval) || !m.stillApproved(j, c):
		return c, tool.Denied("approval_required", "the gateway refused: the grant %s now needs an approval that this job does not have", strings.Join(c.Plan.ApprovalBy, ", "))
	}
	return c, c.Plan.Narrow(c.Input, atOnce)
}

// recall asks a host what came of a step whose answer was lost.
func (m *Manager) recall(j *job, s step) (*tool.Input, merge.Outcome) {
	unknown := merge.Outcome{Host: s.Host, Err: tool.Errorf(tool.StatusUnknown, "outcome_unknown",
		"the change was sent, but its answer was lost and the host cannot tell what came of it; check the host before you send it again")}
	t, err := m.Tools.Find(j.Tool)
	if err != nil {
		return nil, unknown
	}
	in, err := t.Decode(j.Args)
	if err != nil {
		return nil, unknown
	}
	ctx, cancel := context.WithTimeout(m.ctx, in.Timeout+recallPatience)
	defer cancel()
	order := &link.Order{ID: s.Call, Caller: j.Owner, Tool: link.Recall, Args: []byte(s.Instance), Input: &tool.Input{Tool: new(tool.Tool)}}
	for deadline := time.Now().Add(recallPatience); ctx.Err() == nil && time.Now().Before(deadline); sleep(ctx, recallPatience/40) {
		out, err := m.Router.Daemon.Send(ctx, &inventory.Host{Name: s.Host}, order, link.Options{})
		if err == nil {
			return in, merge.Outcome{Host: s.Host, Result: out.JSON, Failed: out.Failed}
		}
		switch failure := route.Explain(err, tool.Read); {
		case failure.Status == tool.StatusUnreachable && failure.Code != link.CodeNeverRan:
		case failure.Code == link.CodeForgotten:
			return in, unknown
		default:
			return in, merge.Outcome{Host: s.Host, Err: failure}
		}
	}
	return in, unknown
}

// verify lets the hosts that have the change settle, and checks their health.
func (m *Manager) verify(j *job, batch []string) error {
	hosts := j.hosts(batch, func(s step) bool { return s.Status == stepApplied })
	if len(hosts) == 0 {
		return nil
	}
	waiting, stop := context.WithCancel(m.ctx)
	defer stop()
	defer context.AfterFunc(j.halt, stop)()
	sleep(waiting, time.Duration(j.Settle))
	cutShort := waiting.Err() != nil && j.Settle > 0

	var all errgroup.Group
	for _, host := range hosts {
		all.Go(func() error {
			s, line := step{Host: host, Status: tool.StatusOK}, "ok"
			if cutShort {
				s.Status, s.Code, s.Message = tool.StatusUnknown, "unchecked", "it has the change, and the job was cancelled before its health was checked"
			} else if err := m.healthy(j, j.stepOf(host)); err != nil {
				s.Status, s.Code, s.Message = tool.StatusFailed, "unhealthy", "it has the change, but "+err.Error()
				if j.stepOf(host).Change != "" {
					s.Message += "; unconfirmed, it is undone once revert_after has passed"
				}
			}
			return m.persist(j, event{Step: &s, Output: host + ": " + cmp.Or(s.Message, line) + "\n"})
		})
	}
	return all.Wait()
}
