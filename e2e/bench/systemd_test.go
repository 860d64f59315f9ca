//go:build bench

package bench

import (
	"bufio"
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/fleet/client"
	"fleetmcp/sshauth/dial"
)

// A systemdHost is a test host that can be reached both ways. The peer logs in
// as root, whose systemctl talks to systemd directly and spares itself D-Bus.
type systemdHost struct {
	*testhost.Host
	gateway *client.Client
	sshd    []*dial.Conn
}

func startSystemdHost(b *testing.B) systemdHost {
	f := testfleet.Start(b, 1, nil)
	return systemdHost{f.Hosts[0], f.Admin, []*dial.Conn{{Client: f.Hosts[0].SSH(b)}}}
}

// race compares a whole answer of a tool with the output of a command. Both must contain want.
func (h systemdHost) race(b *testing.B, job string, goal float64, args harness.Args, peer, line, want string) {
	tool, _, _ := strings.Cut(job, ",")
	compare(job, peer+keptSSH, goal, call(b, h.gateway, tool, args, want, client.Budget(0)), command(b, h.sshd, line, want))
}

// local returns a function that runs a command in a shell that is kept on the host, with no network between.
func (h systemdHost) local(b *testing.B, line, want string) func() {
	shell := h.Command("sh")
	in, err := shell.StdinPipe()
	harness.Must(b, err)
	out, err := shell.StdoutPipe()
	harness.Must(b, err)
	harness.Must(b, shell.Start())
	b.Cleanup(func() {
		harness.Must(b, in.Close())
		harness.Must(b, shell.Wait())
	})
	outputs := bufio.NewReaderSize(out, 64<<10)
	return func() {
		_, err := fmt.Fprintln(in, line+`; printf '\0'`)
		harness.Must(b, err)
		if output, err := outputs.ReadBytes(0); err != nil || !bytes.Contains(output, []byte(want)) {
			b.Fatalf("%s: %.300s lacks %q, or: %v", line, output, want, err)
		}
	}
}

const showServices = "systemctl show --all '*.service' " +
	"-p Id,Description,LoadState,ActiveState,SubState,UnitFileState,StateChangeTimestamp,MainPID,ExecMainStatus,Result,NRestarts"

// BenchmarkSystemdReads has each read tool on a host that has just booted.
func BenchmarkSystemdReads(b *testing.B) {
	h := startSystemdHost(b)
	h.Run(b, `crontab -u deploy - <<<'0 3 * * * backup'
		systemd-run --unit=login script -c 'login -f deploy; sleep infinity' /dev/null`)
	h.Await(b, "last deploy | grep deploy")

	h.race(b, "list_services", 2, nil, "systemctl show", showServices, "cron.service")
	h.race(b, "list_services, states only", 2, harness.Args{"fields": "unit,load_state,active_state,sub_state,description"},
		"systemctl list-units", "systemctl list-units --all --type=service", "cron.service")
	h.race(b, "get_service", 2, harness.Args{"unit": "ssh"}, "systemctl status", "systemctl status ssh", "Server listening")
	h.race(b, "list_timers", 2, nil, "systemctl list-timers", "systemctl list-timers --all", "systemd-tmpfiles-clean.timer")
	h.race(b, "list_logs", 2, harness.Args{"since": "1h", "unit": "ssh"}, "journalctl", "journalctl -r -n 200 --since -1h -u ssh", "Server listening")
	h.race(b, "list_kernel_logs", 2, harness.Args{"run_as": "root"}, "dmesg", "dmesg | tail -n 200", "br0")
	h.race(b, "list_logins", 2, harness.Args{"kind": "success"}, "last", "last", "deploy")
	h.race(b, "list_crontabs", 2, harness.Args{"user": "deploy"}, "crontab -l", "crontab -u deploy -l", "backup")
}

func BenchmarkFiveHundredUnits(b *testing.B) {
	h := startSystemdHost(b)
	h.Run(b, `for n in {001..500}; do printf '[Service]\nExecStart=sleep infinity\n' >/etc/systemd/system/app-$n.service; done
		systemctl start app-{001..500}`)
	h.race(b, "list_services, 500 running units", 2, harness.Args{"limit": 1000}, "systemctl show", showServices, "app-500.service")
}

func BenchmarkMillionLogEntries(b *testing.B) {
	h := startSystemdHost(b)
	writeMillionEntries(b, h.Host)
	h.Run(b, "systemd-run --unit=app-3 sleep infinity")

	// The newest error of app-3 is entry 999643, and the 200th is 199 times 940 before it.
	const oldest = "request 812583 "
	errors, line := harness.Args{"since": "1h", "unit": "app-3", "priority": "err"}, "journalctl -r -n 200 --since -1h -u app-3 -p err"
	const job = "list_logs, the newest 200 errors of a unit among a million entries"
	compare(job, "bare journalctl, on the host", 1/1.3, call(b, h.gateway, "list_logs", errors, oldest, client.Budget(0)), h.local(b, line, oldest))
	h.race(b, job, 0, errors, "journalctl", line, oldest)
	h.race(b, "list_logs, a search of a million entries", 0, harness.Args{"since": "1h", "grep": "request 7 from"},
		"journalctl --grep", "journalctl -r --since -1h --grep 'request 7 from'", "request 7 from")

	began := time.Now()
	call(b, h.gateway, "list_logs", harness.Args{"since": "1h", "summary": true, "limit": 1}, `"app-4.service":50000`)()
	figure("list_logs, a summary of a million entries", "%.1f s; the node with its worker peaks at %.1f MB (goal 100)",
		time.Since(began).Seconds(), memoryOf(b, h.MainPID(b, "fleet-node")).peak)
}

// writeMillionEntries gives the host's journal 20 units' entries of the last half hour. No two are alike, and every 47th is an error.
func writeMillionEntries(b *testing.B, h *testhost.Host) {
	h.Run(b, `awk -v now="$(date +%s)" 'BEGIN { for (i = 0; i < 1000000; i++) {
			printf "__REALTIME_TIMESTAMP=%d%06d\n__MONOTONIC_TIMESTAMP=%d\n_BOOT_ID=%032d\n", now - 1800 + i / 1000, i % 1000 * 1000, i + 1, 1
			printf "_SYSTEMD_UNIT=app-%d.service\n_PID=%d\n_UID=0\nSYSLOG_IDENTIFIER=app\nPRIORITY=%d\n", i % 20, 100 + i % 20, i % 47 ? 6 : 3
			printf "MESSAGE=request %d from 192.0.2.%d took %d ms\n\n", i, i % 250, i % 977
		} }' | /lib/systemd/systemd-journal-remote -o "/var/log/journal/$(cat /etc/machine-id)/million.journal" -`)
}
