//go:build hosts

package hosts

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/tools/systemd"
	"fleetmcp/tools/tool"
)

func TestUnitsLimit(t *testing.T) {
	t.Parallel()
	// Each user is named for what its grant shows.
	pairs := []struct{ user, granted, allowed, refused string }{
		{"alias-covers-main-name", "www", "web.service", "web-old"},
		{"short-name-covers-alias", "web", "www", "web-old"},
		{"full-name-covers-short-name", "web.service", "web", "web-old.service"},
		{"glob-covers-through-alias", "ww?.service", "web", "web-old"},
		{"service-is-not-its-timer", "web", "www.service", "web.timer"},
		{"service-is-not-its-slice", "web", "web", "system.slice"},
		{"what-exists-is-not-told", "web", "web", "absent"},
	}
	const tools = "tools = ['@all']\nrun_as = ['root']\n"
	grants := testfleet.Grants{"omitted": tools, "timer": tools + "units = ['web.timer']"}
	for _, p := range pairs {
		grants[p.user] = fmt.Sprintf("%sunits = [%q]", tools, p.granted)
	}
	f := testfleet.Start(t, 1, grants)
	h := f.Hosts[0]
	const service = "[Service]|ExecStart=sh -c 'echo %N is up; exec sleep infinity'"
	writeUnits(t, h, "/etc/systemd/system", map[string]string{
		"web.service":     service + "|[Unit]|Wants=web-old.service broken.service|After=broken.service|[Install]|Alias=www.service",
		"web-old.service": service,
		"broken.service":  "[Service]|Type=oneshot|ExecStart=false",
		"web.timer":       "[Timer]|OnActiveSec=1h",
	})
	h.Run(t, `systemctl enable --now web; systemctl start web.timer; logger --journald <<<$'MESSAGE=not from web\nUNIT=web.service'`)
	h.Await(t, "journalctl --sync; journalctl -u web | grep 'is up'")
	const others = "systemctl show -p InvocationID,ActiveState web-old web.timer"
	before, logged := h.Run(t, others), h.Run(t, "journalctl -u web -o cat")

	for _, p := range pairs {
		t.Run(p.user, func(t *testing.T) {
			c := f.As(t, p.user)
			allowed, refused := `"unit":"`+p.allowed+`"`, `"unit":"`+p.refused+`"`
			wantSame(t, "described", "web.service", testfleet.Run[systemd.Service](t, c, "get_service", `{`+allowed+`}`).Unit)
			testfleet.Fail(t, c, "get_service", `{`+refused+`}`, tool.CodeOutsideLimit)

			testfleet.Run[any](t, c, "manage_service", `{"action":"start","settle":"0s",`+allowed+`}`)
			testfleet.Fail(t, c, "manage_service", `{"action":"stop",`+refused+`}`, tool.CodeOutsideLimit)

			own := testfleet.Run[logList](t, c, "list_logs", `{"boot":0,"order":"asc","where":"message~is up",`+allowed+`}`)
			wantSame(t, "logs", []string{"web is up"}, messagesOf(own.Logs))
			testfleet.Fail(t, c, "list_logs", `{"boot":0,`+refused+`}`, tool.CodeOutsideLimit)

			wantSame(t, "services", []string{"web.service"}, testfleet.Run[serviceList](t, c, "list_services", `{}`).names())
			wantSame(t, "timers", 0, len(testfleet.Run[timerList](t, c, "list_timers", `{}`).Timers))
			all := testfleet.Run[logList](t, c, "list_logs", `{"boot":0,"order":"asc","summary":true}`)
			wantSame(t, "all logs", logged, strings.Join(messagesOf(all.Logs), "\n"))
			wantSame(t, "their summary", map[string]int{"web.service": len(all.Logs)}, all.Summary.ByUnit)
		})
	}
	wantSame(t, "the refused units", before, h.Run(t, others))

	t.Run("a timer is not its service", func(t *testing.T) {
		c := f.As(t, "timer")
		wantSame(t, "timers", "web.timer", testfleet.Run[timerList](t, c, "list_timers", `{}`).Timers[0].Unit)
		testfleet.Fail(t, c, "get_service", `{"unit":"web"}`, tool.CodeOutsideLimit)
	})
	t.Run("summaries, dependencies and patterns name no other unit", func(t *testing.T) {
		for called, args := range map[string]string{"list_services": `{"summary":true}`, "get_service": `{"unit":"web"}`, "list_logs": `{"boot":0,"group_by":"pattern"}`} {
			for user, shown := range map[string]bool{"admin": true, pairs[0].user: false} {
				got := fmt.Sprint(testfleet.Run[any](t, f.As(t, user), called, args))
				wantSame(t, called+" as "+user, shown, strings.Contains(got, "broken.service"))
			}
		}
	})
	t.Run("an omitted limit allows root nothing", func(t *testing.T) {
		if _, err := testfleet.Try[any](t, f.As(t, "omitted"), "get_service", `{"unit":"web"}`); err == nil || err.Status != tool.StatusDenied {
			t.Errorf("got %+v", err)
		}
		wantSame(t, "the unprivileged account", true, slices.Contains(testfleet.Run[serviceList](t, f.Admin, "list_services", `{}`).names(), "web-old.service"))
	})
}
