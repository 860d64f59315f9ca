//go:build chaos

package chaos

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/fleet/client"
)

const stateDir = "/var/lib/fleetmcp"

func TestOnHosts(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t, 3, nil)
	apart, busy := f.Hosts[1], f.Hosts[2]
	var names []string
	for _, h := range f.Hosts {
		names = append(names, h.Name)
		h.WriteFile(t, "/srv/numbers", numbers(), 0o644)
	}
	giveSmallDisk(t, busy, "fleet-node")
	giveSmallDisk(t, f.Gateway, "fleet-gateway")
	f.Admin = f.As(t, testfleet.AdminUser)
	busy.Run(t, "docker info") // which starts it
	for _, h := range f.Hosts {
		f.AwaitNode(t, h)
	}

	s := &stage{
		calm: names[:1], victims: names[1:],
		connect: func(int) (*client.Client, func(), error) {
			conn := f.Login(t, testfleet.AdminUser)
			c, err := client.OverSSH(t.Context(), conn)
			return c, func() { conn.Close() }, err
		},
		extraJobs: map[string]harness.Args{"get_service": {"unit": "cron"}, "list_docker": {"run_as": "root"}},
		onlyOn:    map[string]string{"list_docker": busy.Name},
		numbers:   "/srv/numbers", mark: "/etc/hostname", ledger: "/srv/ledger", findMark: "read -r mark </etc/hostname",
		hostOf: func(text string) string {
			words := strings.Fields("nobody " + text)
			return words[len(words)-1]
		},
		readLedger: func(t *testing.T) (text string) {
			for _, h := range f.Hosts {
				text += h.ReadFile(t, "/srv/ledger")
			}
			return text
		},
		faults: []*fault{
			{name: "a partition", hosts: names[1:2], longest: 40 * time.Second, strike: func(t *testing.T, r *rand.Rand, wait func()) {
				defer apart.Drop(t, []string{"", "ip saddr " + apart.Addr, "ip daddr " + apart.Addr}[r.IntN(3)])()
				wait()
			}},
			{name: "a node's disk is full", hosts: names[2:], jobs: []string{makeChange}, strike: func(t *testing.T, _ *rand.Rand, wait func()) {
				defer fillDisk(t, f, busy, busy)()
				wait()
			}},
			{name: "the gateway's disk is full", central: true, hosts: names, jobs: []string{makeChange}, strike: func(t *testing.T, _ *rand.Rand, wait func()) {
				roster := f.Gateway.ReadFile(t, stateDir+"/gateway/roster.json")
				defer fillDisk(t, f, f.Gateway, f.Hosts[0])()
				harness.Refuses(t, f.Fleetctl(testfleet.AdminUser, "label", busy.Name, "disk=full"), "no space left")
				if now := f.Gateway.ReadFile(t, stateDir+"/gateway/roster.json"); strings.Count(now, "host-") != strings.Count(roster, "host-") || strings.Contains(now, "full") {
					t.Errorf("the roster was:\n%s\nand is:\n%s", roster, now)
				}
				wait()
			}},
			{name: "D-Bus restarts", hosts: names[2:], jobs: []string{"get_service"}, strike: restart(busy, "dbus")},
			{name: "Docker restarts", hosts: names[2:], jobs: []string{"list_docker"}, strike: restart(busy, "docker")},
		},
		gauges: slices.Concat(
			processGauges("the gateway", func(t *testing.T) []int { return []int{f.Gateway.MainPID(t, "fleet-gateway")} }),
			processGauges("the nodes", func(t *testing.T) (pids []int) {
				for _, h := range f.Hosts {
					pids = append(pids, h.MainPID(t, "fleet-node"))
				}
				return pids
			}),
		),
	}
	s.play(t)
	f.Gateway.Run(t, `fleet-gateway audit verify; [ "$(systemctl show -P NRestarts fleet-gateway)" = 0 ]`)
	for _, h := range f.Hosts {
		h.Run(t, `fleet-node audit verify; [ "$(systemctl show -P NRestarts fleet-node)" = 0 ]`)
	}
}

// giveSmallDisk moves a daemon's state and audit log to a file system that is cheap to fill.
func giveSmallDisk(t *testing.T, h *testhost.Host, daemon string) {
	h.Run(t, `systemctl stop "$2"
		mv "$1" /root/state; mkdir "$1"
		mount -t tmpfs -o size=256m tmpfs "$1"
		cp -a /root/state/. "$1"
		systemctl start "$2"`, stateDir, daemon)
}

// fillDisk returns once a change on a host is refused for it.
func fillDisk(t *testing.T, f *testfleet.Fleet, full, host *testhost.Host) (free func()) {
	full.Run(t, `mount -o "remount,size=$(df -k --output=used "$1" | tail -1 | awk '{print $1 + 1024}')k" "$1"; ! cat /dev/zero >"$1/filler"`, stateDir)
	harness.Eventually(t, "changes are refused", func() bool {
		_, failure := harness.Try(t, f.Admin, "run_command", harness.Args{"host": host.Name, "argv": []string{"true"}})
		return failure != nil && failure.Code == "audit_failed"
	})
	return func() { full.Run(t, `rm "$1/filler"; mount -o remount,size=256m "$1"`, stateDir) }
}

func restart(h *testhost.Host, unit string) func(*testing.T, *rand.Rand, func()) {
	return func(t *testing.T, _ *rand.Rand, wait func()) {
		done := make(chan error)
		go func() {
			_, err := h.Try(`systemctl reset-failed "$1"; systemctl restart "$1"`, unit)
			done <- err
		}()
		wait()
		harness.Must(t, <-done)
	}
}
