package machine

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"fleetmcp/tools/tool/tooltest"
)

type files = map[string]string

func TestSectionsAreReadOrExplained(t *testing.T) {
	call := tooltest.NewCall(t)
	s := tooltest.Run[System](t, call, getSystem, "")
	name, _ := os.Hostname()
	if s.Hostname != name || s.Kernel.Release != Attribute("/proc/sys/kernel/osrelease") || s.CPU.Count < 1 || s.Memory.Total < s.Memory.Available {
		t.Errorf("%+v", s)
	}
	if (s.Pressure == nil) != (s.Unknown["pressure"] != "") {
		t.Errorf("pressure is %v, and unknown is %v", s.Pressure, s.Unknown)
	}
	if got := tooltest.Run[System](t, call, getSystem, `{"sections":"HOSTNAME"}`); !reflect.DeepEqual(got, System{Hostname: name}) {
		t.Errorf("%+v", got)
	}
}

func TestOSReleaseAsPeopleSaveIt(t *testing.T) {
	const text = "PRETTY_NAME=\"Our \\\"own\\\" #1\"\n\n# ID=old\nID=rocky # ours\nID_LIKE='rhel fedora'\nVERSION_ID=\"9.4\""
	want := OS{Name: `Our "own" #1`, ID: "rocky", Like: "rhel fedora", Version: "9.4"}
	for _, tree := range []files{{"etc/os-release": text}, {"usr/lib/os-release": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")}} {
		if got, err := readOS(tooltest.Tree(t, tree)); err != nil || *got != want {
			t.Errorf("%q: %+v, %v", tree, got, err)
		}
	}
	if got, err := readOS(t.TempDir()); err == nil {
		t.Errorf("without a file: %+v", got)
	}
}

func TestLocale(t *testing.T) {
	got, err := readLocale(tooltest.Tree(t, files{"etc/default/locale": "export LANG=\"de_DE.UTF-8\"\nLC_TIME=C\nOTHER=1\n"}))
	if err != nil || !maps.Equal(got, files{"LANG": "de_DE.UTF-8", "LC_TIME": "C"}) {
		t.Errorf("%v, %v", got, err)
	}
	if got, err := readLocale(t.TempDir()); err != nil || got["LANG"] != "C" {
		t.Errorf("%v, %v", got, err)
	}
}

func TestTimezone(t *testing.T) {
	// A zone file with no transitions and one offset: see tzfile(5).
	india, _ := binary.Append([]byte("TZif"+strings.Repeat("\x00", 16)), binary.BigEndian, []uint32{0, 0, 0, 0, 1, 4, 19800})
	india = append(india, "\x00\x00IST\x00"...)
	for want, tree := range map[string]files{
		"Asia/Kolkata +05:30":  {"usr/share/zoneinfo/Asia/Kolkata": string(india), "etc/localtime": "-> ../usr/share/zoneinfo/Asia/Kolkata"},
		"Asia/Calcutta +05:30": {"etc/localtime": string(india), "etc/timezone": "Asia/Calcutta\n"},
		"UTC +00:00":           {},
	} {
		if got, err := readTimezone(tooltest.Tree(t, tree), time.Now()); err != nil || got.Name+" "+got.Offset != want {
			t.Errorf("%+v, %v, want %s", got, err, want)
		}
	}
}

func TestCPUCountsThoseOnline(t *testing.T) {
	root := tooltest.Tree(t, files{"sys/devices/system/cpu/online": "0-3,8\n", "proc/cpuinfo": "processor\t: 0\nmodel name\t: Fast: 9\n"})
	if got, err := readCPU(root); err != nil || *got != (CPU{5, "Fast: 9"}) {
		t.Errorf("%+v, %v", got, err)
	}
	if got, err := readCPU(t.TempDir()); err == nil {
		t.Errorf("an unknown count reads %+v", got)
	}
}

func TestRebootRequired(t *testing.T) {
	kernels := files{"lib/modules/6.1/kernel/a": "", "lib/modules/6.2/kernel/a": ""}
	earlier, later := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	for _, c := range []struct {
		tree   files
		booted time.Time
		want   string
	}{
		{files{}, earlier, "{false []}"},
		{files{"run/reboot-required": "", "run/reboot-required.pkgs": "libc6\ndbus\nlibc6\n"}, earlier, "{true [dbus libc6]}"},
		{kernels, earlier, "{true [kernel 6.2]}"},
		{kernels, later, "{false []}"},
	} {
		if got := fmt.Sprint(*pendingReboot(tooltest.Tree(t, c.tree), "6.1", c.booted)); got != c.want {
			t.Errorf("%v: %s", c.tree, got)
		}
	}
}

func TestUsersComeWithTheirGroups(t *testing.T) {
	call := tooltest.NewCall(t)
	got := tooltest.Run[Users](t, call, listUsers, `{"where":"uid=0"}`)
	if len(got.Users) == 0 || got.Users[0].Name != "root" || got.Users[0].Groups[0] != got.Groups[0].Name {
		t.Errorf("%+v", got)
	}
	for _, u := range tooltest.Run[Users](t, call, listUsers, `{"min_uid":1000}`).Users {
		if u.UID < 1000 {
			t.Errorf("%+v", u)
		}
	}
	if got := tooltest.Run[Users](t, call, listUsers, `{"limit":1}`); !got.Truncated || !got.GroupsTruncated {
		t.Errorf("%+v", got)
	}
}
