package jobs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"

	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/merge"
	"fleetmcp/fleet/route"
	"fleetmcp/inventory"
	"fleetmcp/tools/command"
	"fleetmcp/tools/tool"
)

const (
	pageSize = 12 << 10
	// cancelPatience is how long cancel_job waits for the batch in hand.
	cancelPatience = 10 * time.Second
)

// own returns the caller's job. Another's does not exist.
func (m *Manager) own(c *route.Call, id command.JobID) (*job, error) {
	if j := m.find(string(id)); j != nil && j.Owner == c.User {
		return j, nil
	}
	return nil, tool.Failed(command.CodeJobNotFound, "you have no job %q at this gateway; jobs expire %.0f days after their end", id, lifetime.Hours()/24)
}

func (j *job) await(ctx context.Context, patience time.Duration) {
	select {
	case <-j.over:
	case <-ctx.Done():
	case <-time.After(patience):
	}
}

// show is list_jobs for one job of the gateway's.
func (m *Manager) show(ctx context.Context, c *route.Call) (tool.Output, error) {
	args := c.Input.Args.(*command.ListJobsArgs)
	j, err := m.own(c, args.JobID)
	if err != nil {
		return tool.Output{}, err
	}
	j.await(ctx, time.Duration(args.Wait)*time.Second)
	row, output := j.row(true)
	from, err := strconv.Atoi(cmp.Or(args.Cursor, "0"))
	if err != nil || from < 0 || from > len(output) {
		return tool.Output{}, tool.Invalid("invalid_cursor", "%.40q is not a next_cursor of this job", args.Cursor)
	}
	to := min(from+pageSize, len(output))
	for to < len(output) && !utf8.RuneStart(output[to]) {
		to++
	}
	if row.Output = string(output[from:to]); to < len(output) || row.Ended.IsZero() {
		row.NextCursor = strconv.Itoa(to)
	}
	return m.Router.Answer(c, command.Combine(c.Input.Query, []command.Job{row}, nil))
}

func (m *Manager) cancel(ctx context.Context, c *route.Call) (tool.Output, error) {
	j, err := m.own(c, c.Input.Args.(*command.CancelJobArgs).JobID)
	if err != nil {
		return tool.Output{}, err
	}
	err = m.endPending(j, c.User, event{State: command.JobCancelled, Note: "it was withdrawn, and nothing ran"})
	if state, _ := j.status(); state == command.JobRunning {
		j.cancel() // even if that cannot be stored
		err = j.record(event{Cancel: true})
		j.await(ctx, cancelPatience)
	} else if state != builtin.PendingApproval {
		err = nil
	}
	if err != nil {
		return tool.Output{}, err
	}
	row, _ := j.row(true)
	if row.Ended.IsZero() {
		row.Note = "no more hosts start, and those that have the call are left to finish it"
	}
	return m.Router.Answer(c, &row)
}

// list is list_jobs with no host: the gateway's jobs, and the commands on every host.
func (m *Manager) list(ctx context.Context, c *route.Call) (out tool.Output, err error) {
	id := c.Input.Args.(*command.ListJobsArgs).JobID
	var own []command.Job
	for _, j := range m.all() {
		if j.Owner == c.User && id == "" {
			row, _ := j.row(false)
			own = append(own, row)
		}
	}
	var (
		mu     sync.Mutex
		lists  []command.JobList
		missed []string
	)
	if c.Plan, err = m.Router.Plan(c, "all"); err == nil {
		c.Plan.Targets = slices.DeleteFunc(c.Plan.Targets, func(t route.Target) bool { return t.Decision == nil })
		err = m.Router.Run(ctx, c, "", func(o merge.Outcome) {
			mu.Lock()
			defer mu.Unlock()
			var list command.JobList
			if o.Err == nil && json.Unmarshal(o.Result, &list) == nil {
				for i := range list.Jobs {
					list.Jobs[i].Host = o.Host
				}
				lists = append(lists, list)
			} else if o.Err == nil || o.Err.Code != command.CodeJobNotFound {
				missed = append(missed, o.Host)
			}
		})
	}
	if err != nil && len(c.View.HostsOf(c.Caller)) > 0 {
		return out, err
	}
	all := command.Combine(c.Input.Query, own, lists)
	if missed != nil {
		all.Note = fmt.Sprintf("the commands on %s are not known: ask with that host to see why", inventory.Fold(missed))
	} else if id != "" && lists == nil {
		return out, tool.Failed(command.CodeJobNotFound, "you have no job %q on any host; if it was started with run_as, give that too", id)
	}
	return m.Router.Answer(c, all)
}

// row describes the job, and returns its output so far.
func (j *job) row(detailed bool) (command.Job, []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	row := command.Job{
		JobID: command.JobID(j.ID), Kind: "call", State: j.state, Summary: j.Summary, Note: j.note,
		Started: j.Created.Truncate(time.Second), Ended: j.ended,
	}
	if j.isRollout() {
		row.Kind = "rollout"
	}
	if detailed {
		row.Progress, _ = json.Marshal(j.progress())
	}
	return row, j.output
}

func (j *job) progress() builtin.Progress {
	var p builtin.Progress
	hosts := map[step][]string{}
	for _, host := range slices.Concat(j.Batches...) {
		s := step{Status: j.steps[host].Status, Code: j.steps[host].Code, Message: j.steps[host].Message}
		if s.Status == stepApplied {
			s.Status = stepSent
		} else if s.Status == stepWaiting && !j.ended.IsZero() {
			s.Status = tool.StatusSkipped
		}
		hosts[s] = append(hosts[s], host)
	}
	counts := map[tool.Status]*int{
		tool.StatusOK: &p.Counts.OK, tool.StatusFailed: &p.Counts.Failed, tool.StatusDenied: &p.Counts.Denied,
		tool.StatusUnreachable: &p.Counts.Unreachable, tool.StatusUnknown: &p.Counts.Unknown, tool.StatusSkipped: &p.Counts.Skipped,
	}
	lists := map[tool.Status]*string{tool.StatusOK: &p.OK, stepSent: &p.Active, stepWaiting: &p.Waiting, tool.StatusSkipped: &p.Skipped}
	for s, names := range hosts {
		if p.Counts.Selected += len(names); counts[s.Status] != nil {
			*counts[s.Status] += len(names)
		}
		if list := lists[s.Status]; list != nil {
			*list = inventory.Fold(names)
		} else {
			p.Errors = append(p.Errors, merge.Error{Hosts: inventory.Fold(names), Status: s.Status, Code: s.Code, Message: s.Message})
		}
	}
	slices.SortFunc(p.Errors, func(a, b merge.Error) int { return inventory.Compare(a.Hosts, b.Hosts) })
	return p
}
