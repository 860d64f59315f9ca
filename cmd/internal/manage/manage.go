// Package manage is administration on a daemon's own machine: the commands
// "policy" and "audit", and the one way in which a command changes a policy.
package manage

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"fleetmcp/fleet/route"
	"fleetmcp/fleet/state"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/sshauth/owner"
	"fleetmcp/sshauth/policyfile"
	"fleetmcp/tools/tool"
)

const reloadPatience = 20 * time.Second

// Daemon is a gateway or a node, which need not be running.
type Daemon struct {
	Side  sshauth.Side
	Tools tool.Catalogue
	// Locate reads the daemon's settings, once the command line has been read.
	Locate func() (Places, error)
}

// Places are a daemon's files.
type Places struct {
	Policy   string
	StateDir string
	Audit    audit.Options
}

func (d Daemon) policyFile() (policyfile.File, Places, error) {
	places, err := d.Locate()
	return policyfile.File{Path: places.Policy, Tools: d.Tools}, places, err
}

// Policy reads the daemon's policy.
func (d Daemon) Policy() (*sshauth.Policy, error) {
	file, _, err := d.policyFile()
	if err != nil {
		return nil, err
	}
	return file.Load()
}

// Change is one change to a policy.
type Change struct {
	// Edit returns the new text. The policy is nil only with Mends, if the old text does not load.
	Edit  func(text []byte, policy *sshauth.Policy) ([]byte, error)
	Mends bool
	// Revokes lets it go ahead when the audit log cannot be written: a full disk must not keep an intruder in.
	Revokes bool
	// Stored, if set, is called once the new policy is on disk, and a running daemon has been told.
	Stored func()
}

// Apply checks a change, audits it, stores it, and has a running daemon put it in force.
func (d Daemon) Apply(cmd *cobra.Command, c Change) error {
	file, places, err := d.policyFile()
	if err != nil {
		return err
	}
	turn, err := owner.TakeTurn(cmd.Context(), file.Path)
	if err != nil {
		return err
	}
	defer turn.End()
	before, err := file.Parse(turn.Text)
	if err != nil && !c.Mends {
		return fmt.Errorf(`%w; mend it with "policy edit"`, err)
	}
	text, err := c.Edit(bytes.Clone(turn.Text), before)
	if err != nil {
		return err
	}
	after, err := file.Parse(text)
	if err != nil {
		return fmt.Errorf("nothing was changed, since the policy would not load: %w", err)
	}

	changes := describe(before, after)
	log := audit.New(places.Audit)
	defer log.Close()
	entry := &audit.Entry{Event: audit.PolicyChange, User: cmp.Or(Person(), "uid:"+strconv.Itoa(os.Getuid())), Tool: cmd.CommandPath(), Message: changes}
	if err := log.Commit(entry); err != nil && !c.Revokes {
		return err
	}
	if err := turn.Store(text); err != nil {
		entry.Status, entry.Message = tool.StatusFailed, "it could not be stored"
		log.Record(entry)
		return err
	}
	cmd.PrintErrln(changes)
	err = d.reload(cmd, places)
	if c.Stored != nil {
		c.Stored()
	}
	return err
}

func describe(before, after *sshauth.Policy) string {
	if before == nil {
		return "replaced a policy that did not load"
	}
	changes := route.Reloaded(&route.View{Policy: before}, &route.View{Policy: after}, nil, nil).Changes
	for _, diff := range []struct {
		verb     string
		in, from []sshauth.Token
	}{{"removed", before.Tokens(), after.Tokens()}, {"added", after.Tokens(), before.Tokens()}} {
		for _, t := range diff.in {
			if !slices.ContainsFunc(diff.from, func(other sshauth.Token) bool { return other.Entry == t.Entry }) {
				changes = append(changes, diff.verb+" token "+t.ID())
			}
		}
	}
	return cmp.Or(strings.Join(changes, "; "), "changed only comments or layout")
}

// Person returns the account of whoever runs the command, through sudo too.
func Person() string { return cmp.Or(os.Getenv("SUDO_USER"), os.Getenv("USER")) }

// reload signals a running daemon, and reads the outcome in its audit log.
func (d Daemon) reload(cmd *cobra.Command, places Places) error {
	pid, running := state.Holder(places.StateDir)
	if !running {
		cmd.PrintErrf("no %s is running; this applies when it starts\n", d.Side)
		return nil
	}
	_, outcomes, unreadable := audit.Tail(places.Audit.Dir, 0, func(l *audit.Line) bool { return l.Event == audit.PolicyChange && l.Tool == "" })
	if err := hangUp(pid, places.StateDir); err != nil {
		return fmt.Errorf("the policy is stored, but NOT in force: send the %s SIGHUP, which failed here: %w", d.Side, err)
	}
	// An interrupt must not pass for success.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(cmd.Context()), reloadPatience)
	defer cancel()
	for ; unreadable == nil && ctx.Err() == nil && cmd.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
		var lines []*audit.Line
		switch lines, unreadable = outcomes.More(); {
		case lines == nil:
		case lines[0].Status == tool.StatusOK:
			cmd.PrintErrf("the %s has reloaded\n", d.Side)
			return nil
		default:
			return fmt.Errorf("the policy is stored, but NOT in force: the %s could not reload, and its log says why; "+
				"another of its files may be broken, or closed to its account", d.Side)
		}
	}
	return fmt.Errorf("the policy is stored and the %s (process %d) was told to reload, but its audit log does not show that it has: see its log", d.Side, pid)
}

// hangUp sends SIGHUP, unless the process is seen not to be the daemon. One in
// a container knows itself by a number that means another process here.
func hangUp(pid int, stateDir string) error {
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	claim, _ := os.Stat(filepath.Join(stateDir, state.PIDFile))
	held, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	if held != nil && !slices.ContainsFunc(held, func(path string) bool {
		info, err := os.Stat(path)
		return errors.Is(err, os.ErrPermission) || os.SameFile(info, claim)
	}) {
		return fmt.Errorf("process %d is not the daemon, which may be in a container", pid)
	}
	return process.Signal(syscall.SIGHUP)
}

// Group returns a command that only holds others, and refuses a word that is none of them.
func Group(name, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	group.AddCommand(commands...)
	return group
}
