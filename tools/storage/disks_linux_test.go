package storage

import (
	"context"
	"fmt"
	"os"
	"path"
	"strings"
	"testing"

	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

// fakeDisks has two drives with a degraded mirror on them, and a volume on that.
func fakeDisks(t *testing.T) *tool.Tool {
	files := map[string]string{"run/udev/data/b8:2": "S:disk/x\nE:ID_FS_TYPE=swap\nE:ID_FS_UUID=u-1\n"}
	for dir, attributes := range map[string]string{
		"sda":       "dev=8:0|size=2048|queue/rotational=1|device/model=Acme 1  |stat=1 0 2 3000 4 0 6 7000 8 9000 0",
		"sda/sda2":  "dev=8:2|size=8|partition=2",
		"sda/sda10": "dev=8:10|size=8|partition=10",
		"sdb":       "dev=8:16|size=8",
		"md0":       "dev=9:0|size=8|md/level=raid1|md/degraded=1|slaves/sda10=|slaves/sdb=",
		"dm-0":      "dev=253:0|size=8|dm/name=vg-data|dm/uuid=LVM-abc|slaves/md0=",
		"loop0":     "dev=7:0|size=0",
	} {
		files["sys/class/block/"+path.Base(dir)] = "-> ../../devices/" + dir
		for attribute := range strings.SplitSeq(attributes, "|") {
			name, value, _ := strings.Cut(attribute, "=")
			files[path.Join("sys/devices", dir, name)] = value + "\n"
		}
	}
	root, mounts := tooltest.Tree(t, files), mountsOf(t, `2 1 0:40 / /my\040data rw - btrfs /dev/mapper/vg-data rw`)
	return tool.Define(tool.Spec[disksArgs, Disks]{Name: "list_disks", Effect: tool.Read,
		Run: func(ctx context.Context, call *tool.Call, a disksArgs) (Disks, error) {
			return readDisks(ctx, root, mounts, call, a)
		},
	})
}

func TestDisksComeAsATree(t *testing.T) {
	list, call := fakeDisks(t), tooltest.NewCall(t)
	show := func(args string) (text string) {
		for _, d := range tooltest.Run[Disks](t, call, list, args).Disks {
			text += fmt.Sprintln(d.Name, d.Type, d.Parents, d.Rotational, d.Degraded, d.Filesystem, d.Mountpoints)
		}
		return text
	}
	const mirror = "md0 raid1 [sda10 sdb] false true  []\nvg-data lvm [md0] false false btrfs [/my data]\n"
	const sda, sdb = "sda disk [] true false  []\nsda2 part [sda] true false swap []\nsda10 part [sda] true false  []\n", "sdb disk [] false false  []\n"
	for args, want := range map[string]string{"": sda + mirror + sdb, `{"device":"/dev/sdb"}`: sdb + mirror} {
		if got := show(args); got != want {
			t.Errorf("%s:\n%s", args, got)
		}
	}
	d := tooltest.Run[Disks](t, call, list, `{"where":"size>=1M"}`).Disks[0]
	if d.Model != "Acme 1" || *d.Counters != (Counters{1, 4, 1024, 3072, 3, 7, 9, 8}) {
		t.Errorf("%+v %+v", d, d.Counters)
	}
	for _, name := range []string{"sdc", "--help", "../sda"} {
		tooltest.Fail(t, call, list, fmt.Sprintf(`{"device":%q,"health":true}`, name), "device_not_found")
	}
}

func TestHealthIsAskedOfDrivesOnly(t *testing.T) {
	bin := tooltest.Tree(t, map[string]string{"smartctl": "#!/bin/sh\ncase $5 in /dev/sda) echo '{\"smart_status\":{\"passed\":false}}'; exit 8; esac\n"})
	t.Setenv("PATH", bin)
	health := func() (text string) {
		for _, d := range tooltest.Run[Disks](t, tooltest.NewCall(t), fakeDisks(t), `{"health":true}`).Disks {
			if d.SMART != nil {
				text += fmt.Sprintf("%s %s %.22s|", d.Name, d.Health, d.SMART.Unknown)
			}
		}
		return text
	}
	if got := health(); got != "sda unknown smartctl is not instal|sdb unknown smartctl is not instal|" {
		t.Error(got)
	}
	if err := os.Chmod(bin+"/smartctl", 0o755); err != nil {
		t.Fatal(err)
	}
	if got := health(); got != "sda failed |sdb unknown smartctl gave no repor|" {
		t.Error(got)
	}
}

func TestSMARTReports(t *testing.T) {
	health, s := parseSMART([]byte(`{"smart_status":{"passed":true},"temperature":{"current":31},"power_on_time":{"hours":9},
		"ata_smart_attributes":{"table":[{"id":5,"raw":{"value":2}},{"id":197,"raw":{"value":0}}]}}`))
	if health != "passed" || *s.Temperature != 31 || *s.PowerOnHours != 9 || *s.Reallocated != 2 || *s.Pending != 0 || s.MediaErrors != nil {
		t.Errorf("%s %+v", health, s)
	}
	health, s = parseSMART([]byte(`{"smart_status":{"passed":false},"nvme_smart_health_information_log":{"percentage_used":104,"media_errors":3}}`))
	if health != "failed" || *s.WornPercent != 104 || *s.MediaErrors != 3 {
		t.Errorf("%s %+v", health, s)
	}
	health, s = parseSMART([]byte(`{"smartctl":{"messages":[{"string":"open failed: Permission denied","severity":"error"}]}}`))
	if health != "unknown" || !strings.Contains(s.Unknown, "Permission denied") {
		t.Errorf("%s %+v", health, s)
	}
}
