// Package jobs is the gateway's own jobs: rollouts, and calls that wait for a
// second person. A parked call is a rollout of one batch with no health check.
//
// Each step is on disk before it is sent, and is never sent twice. After a
// restart, the host is asked what came of it (see run.go).
package jobs

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/route"
	"fleetmcp/tools/command"
	"fleetmcp/tools/tool"
)

// The starts of ids.
const rolloutPrefix, callPrefix = "roll-", "call-"

// What one user may have.
const (
	maxOpen  = 16
	maxKept  = 64
	lifetime = 7 * 24 * time.Hour // after the job's end
)

// Options are what jobs need of the gateway.
type Options struct {
	Dir    string
	Router *route.Router
	Tools  tool.Catalogue
	// Instance returns what a recall must name for the host to say that a call never came.
	Instance func(ctx context.Context, host string) string
	// ApprovalTTL returns how long a call waits for its approval.
	ApprovalTTL func() time.Duration
}

// Manager holds the jobs. It is safe for concurrent use.
type Manager struct {
	Options
	ctx     context.Context
	running sync.WaitGroup

	mu   sync.Mutex // guards jobs
	jobs map[string]*job
}

// Open loads the jobs, and hooks them into the router. They work until ctx ends.
func Open(ctx context.Context, o Options) *Manager {
	m := &Manager{Options: o, ctx: ctx, jobs: map[string]*job{}}
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		slog.Error("jobs cannot be stored", "error", err) // as on a full disk, when reads must still work
	}
	entries, _ := os.ReadDir(o.Dir)
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), ".json"); ok && isOurs(id) {
			j, err := loadJob(filepath.Join(o.Dir, id))
			if err != nil {
				slog.Error("a job cannot be read, and does not go on", "job", id, "error", err)
				continue
			}
			m.jobs[id] = j
		}
	}
	o.Router.Park, o.Router.Intercept = m.park, m.intercept
	return m
}

// Run goes on with the jobs that were running, and lets old ones expire, until the context of Open ends.
func (m *Manager) Run() {
	defer m.running.Wait()
	for _, j := range m.all() {
		if state, _ := j.status(); state == command.JobRunning {
			m.launch(j)
		}
	}
	for tick := time.Tick(time.Second); ; {
		select {
		case <-m.ctx.Done():
			return
		case <-tick:
			m.sweep()
		}
	}
}

// launch starts a job's work, unless it has been started.
func (m *Manager) launch(j *job) {
	j.launched.Do(func() { m.running.Go(func() { m.run(j) }) })
}

func isOurs(id string) bool {
	return strings.HasPrefix(id, rolloutPrefix) || strings.HasPrefix(id, callPrefix)
}

// all returns the jobs, the newest first.
func (m *Manager) all() []*job {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.jobs), func(a, b *job) int { return b.Created.Compare(a.Created) })
}

func (m *Manager) find(id string) *job {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.jobs[id]
}

// add stores a new job, and starts it unless it waits for approval.
func (m *Manager) add(c *route.Call, s spec) (*job, error) {
	s.Owner, s.Created = c.User, time.Now().UTC()
	j := newJob(filepath.Join(m.Dir, s.ID), s)
	waits := j.state == builtin.PendingApproval
	if waits {
		j.Expires = tool.Now().Add(m.ApprovalTTL() + time.Second)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	open := 0
	for _, other := range m.jobs {
		if _, ended := other.status(); other.Owner == c.User && ended.IsZero() {
			open++
		}
	}
	if open >= maxOpen {
		return nil, tool.Failed("too_many_jobs", "you have %d jobs that run or wait, which is the limit: wait for one, or use cancel_job", open)
	}
	c.Entry.Message = strings.TrimSpace(j.ID + " " + j.state + ": " + j.Summary)
	if err := m.Router.Audit.Begin(c.Entry); err != nil {
		return nil, err
	}
	if err := j.create(); err != nil {
		_ = j.remove() // or it would start at the next restart
		return nil, tool.Failed("state_failed", "nothing was started, since the job cannot be stored: %v", err)
	}
	if m.jobs[j.ID] = j; !waits {
		m.launch(j)
	}
	return j, nil
}

func (m *Manager) sweep() {
	kept := map[string]int{}
	for _, j := range m.all() {
		m.expireIfDue(j)
		if _, ended := j.status(); !ended.IsZero() {
			if kept[j.Owner]++; (kept[j.Owner] > maxKept || time.Since(ended) > lifetime) && j.remove() == nil {
				m.mu.Lock()
				delete(m.jobs, j.ID)
				m.mu.Unlock()
			}
		}
	}
}

// intercept claims the calls that are about the gateway's jobs.
func (m *Manager) intercept(c *route.Call) route.Body {
	switch args := c.Input.Args.(type) {
	case *builtin.RolloutArgs:
		return m.startRollout
	case *command.ListJobsArgs:
		if isOurs(string(args.JobID)) {
			return m.show
		} else if c.Input.Host == "" || c.Input.Host == "all" && !c.Unmerged {
			return m.list
		}
	case *command.CancelJobArgs:
		if isOurs(string(args.JobID)) {
			return m.cancel
		}
	}
	return nil
}
