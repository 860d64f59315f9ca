//go:build hosts

package hosts

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"time"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/fleet/client"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/dial"
	"fleetmcp/tools/mcpserve/mcptest"
)

func TestMCPViewsOfARealHost(t *testing.T) {
	t.Parallel()
	token, entry := sshauth.NewToken(time.Time{})
	f := testfleet.StartPolicy(t, 1, fmt.Sprintf("[users.monitor]\ntokens = [%q]\ngrants = ['admin-reads', 'everything']\n", entry))
	h := f.Hosts[0]
	h.Run(t, dockerSetup)
	writeUnits(t, h, "/etc/systemd/system", map[string]string{
		"watched.service": "[Service]\nExecStart=/bin/sleep 1000\n",
		"broken.service":  "[Service]\nType=oneshot\nExecStart=/bin/false\n",
		"gated.service":   "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/sh -c 'until test -e /run/open; do sleep 0.1; done'\n",
	})
	h.Run(t, `systemctl daemon-reload; systemctl start watched
		echo '0 3 * * * backup' | crontab -u deploy -
		box db -v data:/srv 'exec sleep 1000'; docker tag box shop/box:1
		loginctl enable-linger deploy
		systemctl is-system-running --wait || systemctl reset-failed`)

	// The gateway's HTTP port is on its own loopback.
	wantStatus := func(path, code, state string) {
		t.Helper()
		harness.Eventually(t, path+" is "+state, func() bool {
			reply := f.Gateway.Run(t, `exec 3<>/dev/tcp/127.0.0.1/2280
				printf 'GET %s HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n\r\n' "$1" "$2" >&3; cat <&3`, path, token)
			_, body, _ := strings.Cut(reply, "\r\n\r\n")
			return strings.HasPrefix(reply, "HTTP/1.0 "+code) && mcptest.Message(body).At("status") == state
		})
	}
	wantStatus("/systemd/system/status", "200", "running")
	wantStatus("/systemd/user/status?run_as=deploy", "200", "running")
	h.Run(t, "! systemctl start broken; logger a recent line; journalctl --sync")
	wantStatus("/systemd/system/status?host=all", "503", "degraded")

	t.Run("resources", func(t *testing.T) {
		const deploy = "?run_as=deploy"
		for uri, want := range map[string]string{
			"resource://services/snapshot": `"unit":"watched.service"`, "resource://services/failed": `"unit":"broken.service"`,
			"resource://logs/recent": "a recent line", "service://watched/status": `"active_state":"active"`,
			"crontab://deploy/text": "0 3 * * * backup\n", "crontab://deploy/info": `"next_run_utc":`,
			"docker-container://db/status" + deploy: `"state":"running"`, "docker-container://db/inspect" + deploy: `"HostConfig":`,
			"docker-container://db/stats" + deploy: `"stats":`, "docker-container://db/top" + deploy: "sleep 1000",
			"docker-image://shop/box:1/inspect" + deploy: `"RootFS":`, "docker-volume://data/inspect" + deploy: `"Mountpoint":`,
			"docker-network://none/inspect" + deploy: `"Driver":"null"`,
		} {
			if content, err := f.Admin.ReadResource(t.Context(), uri); err != nil || !strings.Contains(content.Text, want) {
				t.Errorf("%s: want %q in %.500s, or: %v", uri, want, content.Text, err)
			}
		}
	})
	t.Run("a subscriber hears of a restart", func(t *testing.T) {
		channel, err := dial.Subsystem(t.Context(), f.Login(t, testfleet.AdminUser), "mcp")
		harness.Must(t, err)
		defer time.AfterFunc(time.Minute, func() { channel.Close() }).Stop()
		lines := bufio.NewScanner(channel)
		next := func() mcptest.Message { lines.Scan(); return lines.Bytes() }
		fmt.Fprintln(channel, mcptest.Request("1", "resources/subscribe", `"uri":"service://watched/status"`))
		next().Want(t, "result", "{}")
		h.Run(t, "systemctl restart watched")
		next().Want(t, "method", "notifications/resources/updated", "params.uri", "service://watched/status")
	})
	t.Run("a worker's progress reaches the client", func(t *testing.T) {
		// The unit starts only once the client has heard that it is waited for.
		result, _ := harness.Try(t, f.Admin, "manage_service", harness.Args{"unit": "gated", "action": "start", "settle": 0},
			client.OnProgress(func(p client.Progress) {
				if strings.Contains(p.Message, "gated.service") {
					h.Run(t, "touch /run/open")
				}
			}))
		mcptest.Message(result.JSON).Want(t, "ok", "true", "active_state", "active")
	})
}
