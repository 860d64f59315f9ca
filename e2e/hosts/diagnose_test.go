//go:build hosts

package hosts

import (
	"slices"
	"strings"
	"testing"

	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/fleet/merge"
	"fleetmcp/tools/diagnose"
)

// diagnoseFirst returns the first finding that is the host's own.
//
// Test hosts share their kernel and disk with the machine, whose troubles they
// all rightly report. Of those, only a lack of memory or space can rank above
// what a test plants, so only they are passed over: busy CPUs and disks are not.
func diagnoseFirst(t *testing.T, f *testfleet.Fleet, host string) string {
	t.Helper()
	for _, found := range testfleet.Run[diagnose.Diagnosis](t, f.Admin, "diagnose_host", `{"host":"`+host+`"}`).Findings {
		if found.Kind != "memory_low" && found.Kind != "oom_kill" && found.Subject != "/" && found.Subject != "/var/lib/docker" {
			return found.Severity + " " + found.Kind + " " + found.Subject
		}
	}
	return ""
}

func TestDiagnosisPutsPlantedTroubleFirst(t *testing.T) {
	f := testfleet.Start(t, 4, nil)
	hog, full, looping, healthy := f.Hosts[0], f.Hosts[1], f.Hosts[2], f.Hosts[3]
	full.Run(t, `mkdir /data; mount -t tmpfs -o size=1m data /data; head -c 1M /dev/zero >/data/file
		for i in {1..150}; do sleep infinity &>/dev/null & done`)
	looping.Run(t, `systemd-run -u crasher -p Restart=always -p RestartSec=500ms -p StartLimitIntervalSec=0 false`)
	looping.Await(t, `[ "$(systemctl show -P NRestarts crasher)" -ge 3 ]`)
	hog.Run(t, `cp /bin/dash /srv/spinner; systemd-run -u hog --service-type exec -p RuntimeMaxSec=120 /srv/spinner -c 'while :; do :; done'`)

	t.Run("one host", func(t *testing.T) {
		// A hog's severity depends on how many CPUs the machine has.
		for host, want := range map[string]string{hog.Name: " cpu_hog spinner", full.Name: "critical filesystem_full /data", looping.Name: "critical unit_looping crasher.service"} {
			if got := diagnoseFirst(t, f, host); !strings.HasSuffix(got, want) {
				t.Errorf("%s: got %q, want %q", host, got, want)
			}
		}
		d := testfleet.Run[diagnose.Diagnosis](t, f.Admin, "diagnose_host", `{"host":"`+healthy.Name+`"}`)
		for _, found := range d.Findings {
			if found.Kind == "cpu_hog" || strings.HasPrefix(found.Kind, "unit_") || found.Subject == "/data" {
				t.Errorf("on the healthy host: %+v", found)
			}
		}
		if *d.Measures.Processes < 5 || len(d.TopMemory) != 3 || strings.Contains(strings.Join(d.Notes, ""), "services") {
			t.Errorf("the healthy host was not fully seen: %+v", d)
		}
	})

	t.Run("across a selector", func(t *testing.T) {
		type row struct {
			Hosts   string `json:"hosts"`
			Subject string `json:"subject"`
			Next    string `json:"next"`
		}
		got := testfleet.Run[struct {
			Rows     []row `json:"rows"`
			Measures struct {
				Processes merge.Spread `json:"processes"`
			} `json:"measures"`
		}](t, f.Admin, "diagnose_host", `{"host":"all"}`)
		planted := slices.DeleteFunc(got.Rows, func(r row) bool {
			return !slices.Contains([]string{"/data", "crasher.service", "spinner"}, r.Subject)
		})
		wantSame(t, "rows", []row{
			{full.Name, "/data", "get_disk_usage path=/data one_file_system=true"},
			{looping.Name, "crasher.service", "get_service unit=crasher.service"},
			{hog.Name, "spinner", "list_processes name=spinner interval_ms=1000"},
		}, planted)
		wantSame(t, "stands out by its processes", full.Name, got.Measures.Processes.StandsOut)

		for _, r := range planted {
			words := strings.Fields(r.Next)
			args := `{"host":"` + r.Hosts + `","` + strings.ReplaceAll(strings.Join(words[1:], `","`), "=", `":"`) + `"}`
			testfleet.Run[any](t, f.Admin, words[0], args) // the advice is a valid call
		}
	})
}
