package files

import (
	"os"
	"strings"
	"testing"
	"time"

	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

// A trial is a change of "old" to "new" that awaits confirmation.
type trial struct {
	*testing.T
	call *tool.Call
	name string
	id   changeID
	wake time.Time
}

func startTrial(t *testing.T, file string) *trial {
	tr := &trial{T: t, call: tooltest.NewCall(t), name: tree(t, "f", "old") + "/" + file}
	tr.call.Events = func(e tool.Event) { tr.wake = e.WakeAt }
	tr.id = tooltest.Run[writeResult](t, tr.call, writeFile, args(`"path":%s,"content":"new","mode":"0600","revert_after":"1h"`, tool.Path(tr.name))).ChangeID
	return tr
}

// rewrite alters the record, in place of waiting or of a crash.
func (tr *trial) rewrite(alter func(*change)) {
	c := must(ledgerOf(tr.call.Settings).take(tr.id))
	defer c.unlock()
	alter(c)
	check(c.save())
}

func (tr *trial) expire() { tr.rewrite(func(c *change) { c.Deadline = time.Now() }) }

func (tr *trial) revertDue() (states string) {
	for _, done := range tooltest.Run[Reversals](tr, tr.call, RevertDue, "{}").Done {
		states += done.State + done.Problem
	}
	return states
}

func (tr *trial) confirm(caller string) (code string) {
	call := *tr.call
	call.Caller, call.ConnectedAt = caller, time.Now()
	if _, err := tooltest.Try[confirmResult](tr, &call, confirmChange, args(`"change_id":%s`, tr.id)); err != nil {
		return err.Code
	}
	return "ok"
}

func TestAnUnconfirmedChangeIsUndone(t *testing.T) {
	tr := startTrial(t, "f")
	deadline := tr.wake
	tr.wake = time.Time{}
	equal(t, "before its time", tr.revertDue()+stored(tr.name), "new")
	equal(t, "asks to be woken", tr.wake.Equal(deadline), true)
	tooltest.Fail(t, tr.call, editFile, args(`"path":%s,"old":"new","new":"newer"`, tr.name), "change_pending")
	tr.expire()
	equal(t, "late", tr.confirm("tester"), "change_expired")
	equal(t, "outcome", tr.revertDue(), stateReverted)
	equal(t, "file", modeOf(tr.name)+stored(tr.name), "0644old")
	equal(t, "later still", tr.confirm("tester")+tr.revertDue(), "change_reverted")
	equal(t, "the copy is gone", strings.Contains(snapshot(tr.call.Settings.StateDir), `/old"`), false)

	tr.rewrite(func(c *change) { c.Since = c.Since.Add(-remembered) })
	equal(t, "forgotten", tr.revertDue()+tr.confirm("tester"), "change_not_found")
}

func TestAnUnconfirmedNewFileIsRemoved(t *testing.T) {
	tr := startTrial(t, "odd [*\n\xff")
	tr.expire()
	equal(t, "outcome", tr.revertDue(), stateReverted)
	_, err := os.Stat(tr.name)
	equal(t, "gone", os.IsNotExist(err), true)
}

func TestOnlyItsCallerConfirmsAChangeOverANewConnection(t *testing.T) {
	tr := startTrial(t, "f")
	equal(t, "another", tr.confirm("mallory"), "change_not_found")
	tooltest.Fail(t, tr.call, confirmChange, args(`"change_id":%s`, tr.id), "old_connection")
	tooltest.Fail(t, tr.call, confirmChange, `{"change_id":"chg-/../x"}`, "invalid_change_id")
	equal(t, "twice", tr.confirm("tester")+tr.confirm("tester"), "okok")
	tr.expire()
	equal(t, "kept", tr.revertDue()+stored(tr.name), "new")
}

func TestUndoNeverOverwritesALaterEdit(t *testing.T) {
	for what, later := range map[string]func(name string){
		"written": func(name string) { check(os.WriteFile(name, []byte("theirs"), 0)) },
		"deleted": func(name string) { check(os.Remove(name)) },
		"linked":  func(name string) { check(os.Rename(name, name+"2")); check(os.Symlink("f2", name)) },
		"folder":  func(name string) { check(os.Remove(name)); check(os.Mkdir(name, 0o700)) },
	} {
		tr := startTrial(t, "f")
		later(tr.name)
		folder := strings.TrimSuffix(tr.name, "/f")
		want := snapshot(folder)
		tr.expire()
		equal(t, what, tr.revertDue()+snapshot(folder), stateSuperseded+want)
		equal(t, what, tr.confirm("tester"), "change_superseded")
	}
}

func TestAChangeIsUndoneAtOnceIfItsCallDiedOrTheClockFellBack(t *testing.T) {
	for _, fault := range []func(*change){
		func(c *change) { c.State = stateApplying },
		func(c *change) { c.Since = c.Since.AddDate(1, 0, 0) },
	} {
		tr := startTrial(t, "f")
		tr.rewrite(fault)
		held := must(ledgerOf(tr.call.Settings).take(tr.id))
		equal(t, "while it is worked on", tr.revertDue()+stored(tr.name), "new")
		held.unlock()
		equal(t, "afterwards", tr.revertDue()+stored(tr.name), stateReverted+"old")
	}
}

func TestAFailedValidationRestoresTheFile(t *testing.T) {
	root := tree(t, "f", "old")
	script := `grep -q new "$0" && echo "bad line, DB_PASSWORD=` + password + `" >&2; exit 3`
	before := snapshot(root)
	for _, stateDir := range []string{t.TempDir(), ""} {
		for _, name := range []string{root + "/f", root + "/made"} {
			call := tooltest.NewCall(t)
			call.Settings.StateDir = stateDir
			err := tooltest.Fail(t, call, writeFile, args(`"path":%s,"content":"new","validate":["sh","-c",%s,%[1]s]`, name, script), "validation_failed")
			equal(t, err.Message, strings.Contains(err.Message, "exited with 3: bad line") && !strings.Contains(err.Message, password), true)
			equal(t, "records left", len(must(ledgerOf(call.Settings).ids())), 0)
		}
	}
	equal(t, "tree", snapshot(root), before)
	refuse(t, "command_not_found", writeFile, root+"/f", `"content":"new","validate":["no-such-program"]`)
}

func TestRevertAfterIsRefusedWhereNothingWouldUndoIt(t *testing.T) {
	root, call := tree(t, "f", "old"), tooltest.NewCall(t)
	call.Settings.Undoes = false
	allRefused(t, call, root, "unsupported", use{writeFile, args(`"path":%s,"content":"new","revert_after":"1m"`, root+"/f")})
}
