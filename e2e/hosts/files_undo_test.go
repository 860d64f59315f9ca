//go:build hosts

package hosts

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/tools/tool"
)

// undoApp is a service that notes its configuration at each start and reload.
// One that says "bad" fails the reload, and the file app.crash ends it.
const undoApp = `echo good >/etc/app.conf
cat >/etc/systemd/system/app.service <<'END'
[Service]
ExecStartPre=sh -c 'cat /etc/app.conf >/run/app.loaded'
ExecStart=sh -c 'until test -e /run/app.crash; do sleep 0.1; done; rm /run/app.crash; exit 1'
ExecReload=sh -c 'cat /etc/app.conf >/run/app.loaded; ! grep -q bad /etc/app.conf'
[Install]
WantedBy=multi-user.target
END
systemctl enable --now app 2>&1`

func TestChangesUndoThemselves(t *testing.T) {
	t.Parallel()
	const grant = `tools = ["write_file", "edit_file"]
		run_as = ["deploy", "root"]
		paths = ["/etc/app.conf", "/etc/nftables.conf"]
		units = ["app", "nftables"]
		commands = [["nft", "-c", "-f", "*"], ["sh", "**"]]`
	f := testfleet.Start(t, 2, testfleet.Grants{"alice": grant, "bob": grant})
	alice, bob := f.As(t, "alice"), f.As(t, "bob")
	confirmation := func(host, id string) string { return fmt.Sprintf(`{"host":%q,"change_id":%q}`, host, id) }

	t.Run("a firewall", func(t *testing.T) {
		t.Parallel()
		h := f.Hosts[1]
		const open = "flush ruleset\n"
		h.WriteFile(t, "/etc/nftables.conf", open, 0o644)
		h.Run(t, "systemctl start nftables")
		rules := func(rules, after string) harness.Args {
			return harness.Args{
				"host": h.Name, "run_as": "root", "path": "/etc/nftables.conf", "reload_unit": "nftables", "revert_after": after,
				"content":  open + "table inet t { chain in { type filter hook input priority 0; " + rules + "; }; }\n",
				"validate": []string{"nft", "-c", "-f", "/etc/nftables.conf"},
			}
		}
		undone := func() {
			h.Await(t, `test -z "$(nft list ruleset)"`)
			filesPrint(t, h, "cat /etc/nftables.conf", strings.TrimSpace(open))
			f.AwaitNode(t, h)
		}
		harness.Fails(t, alice, "validation_failed", "write_file", rules("nonsense", "1h"))
		undone()

		// With every packet dropped, the call itself may or may not get its answer.
		harness.Try(t, alice, "write_file", rules("policy drop", "2s"))
		undone()
		h.Await(t, `grep -q '"event":"revert".*"user":"alice".*"code":"reverted"' /var/lib/fleetmcp/node/audit/audit.log`)

		// The link that is open still works, which must not pass for proof.
		began := time.Now()
		id := harness.Call[fileAnswer](t, alice, "write_file", rules("ct state established accept; tcp flags syn reject with tcp reset", "5s")).ChangeID
		_, failure := testfleet.Try[any](t, alice, "confirm_change", confirmation(h.Name, id))
		if inTime := time.Since(began) < 5*time.Second; failure == nil || inTime && failure.Status != tool.StatusUnreachable {
			t.Errorf("confirming a change that shuts out new connections gave %+v", failure)
		}
		undone()

		id = harness.Call[fileAnswer](t, alice, "write_file", rules("tcp dport 9 drop", "1h")).ChangeID
		testfleet.Fail(t, bob, "confirm_change", confirmation(h.Name, id), "change_not_found")
		testfleet.Run[any](t, alice, "confirm_change", confirmation(h.Name, id))
		h.Run(t, "nft list ruleset | grep -q 'dport 9'")
	})

	t.Run("a service", func(t *testing.T) {
		t.Parallel()
		h := f.Hosts[0]
		h.Run(t, undoApp)
		edit := func(to, more string) string {
			return fmt.Sprintf(`{"run_as":"root","path":"/etc/app.conf","old":"good","new":%q,%s}`, to, more)
		}
		restored := func() {
			h.Await(t, `test "$(echo $(cat /etc/app.conf /run/app.loaded; systemctl is-active app))" = "good good active"`)
		}

		testfleet.Fail(t, alice, "edit_file", edit("x", `"reload_unit":"cron"`), tool.CodeOutsideLimit)
		testfleet.Fail(t, f.Admin, "edit_file", edit("x", `"reload_unit":"cron"`), "unit_cannot_reload")
		testfleet.Fail(t, alice, "edit_file", edit("x", `"reload_unit":"nftables"`), "unit_not_active")
		testfleet.Fail(t, alice, "edit_file", edit("bad", `"reload_unit":"app"`), "reload_failed")
		filesPrint(t, h, "echo $(cat /etc/app.conf /run/app.loaded)", "good good")

		t.Log("a unit that dies of the change is started again")
		testfleet.Run[any](t, alice, "edit_file", edit("fatal", `"reload_unit":"app","revert_after":"3s"`))
		h.Run(t, "touch /run/app.crash")
		restored()

		t.Log("the worker dies in the middle of the change")
		testfleet.Fail(t, alice, "edit_file", edit("half", `"validate":["sh","-c","kill -9 $PPID"]`), "outcome_unknown")
		restored()

		t.Log("the power fails")
		id := testfleet.Run[fileAnswer](t, alice, "edit_file", edit("unconfirmed", `"reload_unit":"app","revert_after":"5s"`)).ChangeID
		h.PowerOff(t)
		h.PowerOn(t)
		restored()
		f.AwaitNode(t, h)
		harness.Eventually(t, "the change is known as undone", func() bool {
			_, failure := testfleet.Try[any](t, alice, "confirm_change", confirmation(h.Name, id))
			return failure != nil && failure.Code == "change_reverted"
		})
		h.Run(t, `journalctl -b -u fleet-node | grep -q 'not confirmed'`)
	})
}
