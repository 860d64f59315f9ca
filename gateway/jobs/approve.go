package jobs

import (
	"context"
	"slices"
	"strings"
	"time"

	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/route"
	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools/command"
	"fleetmcp/tools/tool"
)

// Offer adds the operations of a user who may approve.
func (m *Manager) Offer(ops admin.Handlers, user string) {
	admin.ListApprovals.Handle(ops, func(context.Context, admin.None) (list []admin.Approval, _ error) {
		for _, j := range slices.Backward(m.all()) {
			if state, _ := j.status(); state == builtin.PendingApproval && j.Owner != user && approves(m.Router.Daemon.View(), user, j.ApprovalBy) {
				list = append(list, j.approval())
			}
		}
		return list, nil
	})
	admin.Approve.Handle(ops, func(_ context.Context, id string) (admin.Approval, error) {
		return m.decide(user, id, string(admin.Approve), event{State: command.JobRunning, Approver: user, Note: "approved by " + user})
	})
	admin.Reject.Handle(ops, func(_ context.Context, id string) (admin.Approval, error) {
		return m.decide(user, id, string(admin.Reject), event{State: stateRejected, Note: user + " rejected it, and nothing ran"})
	})
}

func approves(view *route.View, name string, grants []string) bool {
	user := view.Policy.Users[name]
	return user != nil && len(grants) > 0 && !slices.ContainsFunc(grants, func(grant string) bool { return !slices.Contains(user.Approves, grant) })
}

// stillApproved reports whether whoever approved a job could approve this step of it now.
func (m *Manager) stillApproved(j *job, c *route.Call) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return c.Plan.Approval != sshauth.SecondPerson || approves(c.View, j.approver, c.Plan.ApprovalBy)
}

func (j *job) approval() admin.Approval {
	a := admin.Approval{
		ID: j.ID, User: j.Owner, Tool: j.Tool, Arguments: j.Args,
		Hosts: inventory.Fold(slices.Concat(j.Batches...)), Grants: j.ApprovalBy, Expires: j.Expires,
	}
	if j.isRollout() {
		a.Rollout = j.manner()
	}
	return a
}

func (m *Manager) decide(user, id, verb string, verdict event) (a admin.Approval, err error) {
	defer func() {
		if err != nil {
			entry := &audit.Entry{User: user, Tool: verb}
			entry.Fail(err)
			entry.Event, entry.Message = audit.Refused, err.Error()
			m.Router.Audit.Record(entry)
		}
	}()
	j := m.find(id)
	switch {
	case j != nil && j.Owner == user:
		return a, tool.Denied("own_call", "the gateway refused: %s is your own, and nobody approves their own; cancel_job withdraws it", id)
	case j == nil || j.Approval != sshauth.SecondPerson || !approves(m.Router.Daemon.View(), user, j.ApprovalBy):
		return a, tool.Denied("job_not_found", "this gateway has no job %.40q that you may approve: your user needs its grants in approves", id)
	}
	m.expireIfDue(j)
	if err := m.endPending(j, user, verdict); err != nil {
		return a, err
	}
	if verdict.State == command.JobRunning {
		m.launch(j)
	}
	return j.approval(), nil
}

func (m *Manager) expireIfDue(j *job) {
	if time.Now().After(j.Expires) {
		_ = m.endPending(j, "", event{State: stateExpired, Note: "nobody approved it in time, and nothing ran"}) // it may not be waiting
	}
}

// endPending ends a job's wait for approval, which happens once.
func (m *Manager) endPending(j *job, by string, e event) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.state != builtin.PendingApproval || e.State == command.JobRunning && time.Now().After(j.Expires) {
		return tool.Denied("not_pending", "%s no longer waits for approval (it is %s), and nothing more runs", j.ID, strings.Replace(j.state, builtin.PendingApproval, stateExpired, 1))
	}
	verb := map[string]string{command.JobRunning: "approve", stateRejected: "reject", stateExpired: "expire", command.JobCancelled: "withdraw"}[e.State]
	if err := m.Router.Audit.Commit(&audit.Entry{
		Event: audit.Admin, CallID: j.ID[len(callPrefix):], User: by, Tool: verb, Status: tool.StatusOK,
		Message: j.ID + " of " + j.Owner + ": " + j.Summary,
	}); err != nil {
		return err
	}
	return j.recordLocked(e)
}
