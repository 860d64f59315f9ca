//go:build hosts

package hosts

import (
	"strings"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost/testfleet"
)

func TestAccess(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t, 1, testfleet.Grants{
		"deployer": "tools = ['read_file', 'run_command']\nrun_as = 'deploy'\npaths = ['/']\ncommands = [['**']]",
		"viewer":   "tools = ['@read']",
	})
	type output struct {
		Content string `json:"content"`
		Stdout  string `json:"stdout"`
	}

	t.Run("a worker cannot read what its account cannot", func(t *testing.T) {
		f.Hosts[0].Run(t, `groupadd team; usermod -aG team deploy; cd /srv
			echo root-only >root; echo team-only >team; ln -s root link
			chmod 640 root team; chgrp team team`)
		deployer, viewer := f.As(t, "deployer"), f.As(t, "viewer")
		if got := testfleet.Run[output](t, deployer, "read_file", `{"path":"/srv/team"}`); got.Content != "team-only\n" {
			t.Errorf("an account has its groups: %+v", got)
		}
		testfleet.Fail(t, viewer, "read_file", `{"path":"/srv/team"}`, "permission_denied")
		for _, path := range []string{"/srv/root", "/srv/link", "/etc/shadow"} {
			testfleet.Fail(t, deployer, "read_file", `{"path":"`+path+`"}`, "permission_denied")
			testfleet.Fail(t, viewer, "read_file", `{"path":"`+path+`"}`, "permission_denied")
			testfleet.Fail(t, deployer, "read_file", `{"run_as":"root","path":"`+path+`"}`, "account_not_granted")
		}
		if got := testfleet.Run[output](t, f.Admin, "read_file", `{"run_as":"root","path":"/srv/root"}`); got.Content != "root-only\n" {
			t.Errorf("root reads %+v", got)
		}

		// A command is bound by nothing but its account.
		const script = `id -Gn; grep -E '^Cap(Prm|Eff|Amb)' /proc/self/status | cut -f2 | sort -u
			for f in /srv/root /proc/$PPID/environ /var/lib/fleetmcp/node/host_key /var/lib/fleetmcp/node/audit/audit.log; do cat $f >/dev/null && echo $f; done`
		if got := harness.Call[output](t, deployer, "run_command", harness.Args{"argv": []string{"sh", "-c", script}}); got.Stdout != "deploy team\n0000000000000000\n" {
			t.Errorf("a command of deploy got:\n%s", got.Stdout)
		}
	})

	t.Run("what root administers stays the gateway's", func(t *testing.T) {
		const files = "stat -c '%U:%G %a' /etc/fleetmcp/policy.toml; find /var/lib/fleetmcp/gateway ! -user fleetmcp-gateway"
		before := f.Gateway.Run(t, files)
		f.Gateway.Install(t, f.Key(t, "bob")+".pub", "/root/bob.pub")
		f.Gateway.Run(t, `umask 077
			fleet-gateway user add bob --key-file /root/bob.pub --grant viewer
			fleet-gateway token create bob
			VISUAL='sed -i "1i # edited"' fleet-gateway policy edit`)
		testfleet.Run[any](t, f.As(t, "bob"), "get_system", `{"sections":"hostname"}`)

		// Root is the first to write a new log.
		f.Gateway.Run(t, `systemctl stop fleet-gateway; rm -r /var/lib/fleetmcp/gateway/audit; fleet-gateway user remove bob`)
		if after := f.Gateway.Run(t, files); after != before || after != "root:fleetmcp-gateway 640" {
			t.Errorf("before:\n%s\nafter:\n%s", before, after)
		}
		f.Gateway.Run(t, "systemctl start fleet-gateway")
		f.As(t, "viewer")
		log := f.Gateway.Run(t, "fleet-gateway audit verify; fleet-gateway audit tail -n 1000")
		if !strings.Contains(log, "removed user bob") || !strings.Contains(log, "login user=viewer") {
			t.Error(log)
		}
	})
}
