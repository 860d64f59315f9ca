//go:build hosts

package hosts

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/tools/machine"
	"fleetmcp/tools/packages"
	"fleetmcp/tools/process"
	"fleetmcp/tools/storage"
	"fleetmcp/tools/tool"
)

var machineOddNames = []string{"a b", "new\nline", "x) Z (y]", "bad\xffbyte", `back\040slash`}

// machineLines returns the lines of text in order, with single spaces between their words.
func machineLines(text string) (lines []string) {
	for line := range strings.Lines(text) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	slices.Sort(lines)
	return lines
}

func machineAgree(t *testing.T, what, theirs, ours string) {
	t.Helper()
	if theirs == "" {
		t.Fatalf("%s: there is nothing to compare with", what)
	}
	wantSame(t, what, machineLines(theirs), machineLines(ours))
}

func TestMachineToolsAgreeWithTheUsualPrograms(t *testing.T) {
	f := testfleet.Start(t, 1, nil)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *testfleet.Fleet)
	}{
		{"uname", testMachineSystem}, {"ps", testMachineProcesses}, {"df", testMachineFilesystems}, {"lsblk", testMachineDisks},
		{"lspci", testMachineDevices}, {"dpkg-query", testMachinePackages}, {"getent", testMachineUsers},
		{"ip", testMachineNetwork}, {"sysctl", testMachineSysctls}, {"ss", testMachineSockets}, {"trace", testMachineTrace},
		{"stuck mount", testMachineStuckMount},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, f) })
	}
}

func testMachineSystem(t *testing.T, f *testfleet.Fleet) {
	s := testfleet.Run[machine.System](t, f.Admin, "get_system", `{}`)
	machineAgree(t, "system",
		f.Hosts[0].Run(t, `. /etc/os-release; echo $(uname -nrm) $PRETTY_NAME $(getconf _NPROCESSORS_ONLN) $(free -b | awk '/^Mem/ {print $2}') $(date +%:z)`),
		fmt.Sprintln(s.Hostname, s.Kernel.Release, s.Kernel.Arch, s.OS.Name, s.CPU.Count, s.Memory.Total, s.Timezone.Offset))
}

func testMachineProcesses(t *testing.T, f *testfleet.Fleet) {
	h := f.Hosts[0]
	h.WriteFile(t, "/srv/odd/start", `cd /srv/odd/bin; for program in *; do "./$program" infinity & done; wait`, 0o755)
	h.Run(t, `mkdir /srv/odd/bin; for name; do cp /bin/sleep "/srv/odd/bin/$name"; done
		systemd-run -u odd --uid deploy --nice 7 bash /srv/odd/start`, machineOddNames...)
	h.Await(t, `[ "$(ps -u deploy -o stat=,args= | grep -ac '^S.* infinity$')" = "$1" ]`, strconv.Itoa(len(machineOddNames)))

	// Processes come and go, so only those that ps shows both before and after must be there.
	const ps = `ps -eo pid=,ppid=,user:32=,ni=,unit:80=`
	before := machineLines(h.Run(t, ps))
	listed := testfleet.Run[process.List](t, f.Admin, "list_processes", `{}`).Processes
	after := machineLines(h.Run(t, ps))
	var ours, names []string
	for _, p := range listed {
		ours = append(ours, machineLines(fmt.Sprintln(p.PID, p.PPID, p.User, p.Nice, p.Unit))[0])
		if p.Unit != "odd.service" || p.Name == "bash" {
			continue
		}
		d := testfleet.Run[process.Details](t, f.Admin, "get_process", fmt.Sprintf(`{"pid":%d,"run_as":"deploy"}`, p.PID))
		names = append(names, strings.TrimPrefix(string(d.Status.Executable), "/srv/odd/bin/"))
		wantSame(t, "command", []any{"./" + p.Name + " infinity", []string{"./" + p.Name, "infinity"}}, []any{p.Command, d.Cmdline})
		pid := strconv.Itoa(p.PID)
		machineAgree(t, p.Name, h.Run(t, `echo $(ps -p $1 -o nlwp=,vsz=) $(ls /proc/$1/fd | wc -l)`, pid), fmt.Sprint(p.Threads, d.Status.Virtual>>10, d.OpenFiles.Total))
		var rss, started int64
		if _, err := fmt.Sscan(h.Run(t, `ps -p $1 -o rss=; date +%s -d "$(ps -p $1 -o lstart=)"`, pid), &rss, &started); err != nil {
			t.Fatal(err)
		}
		// The kernel counts pages in batches, and ps rounds both the boot time and the start.
		if math.Abs(float64(p.RSS>>10-rss)) > float64(rss)/2 || math.Abs(float64(p.StartedAt.Unix()-started)) > 2 {
			t.Errorf("%+v: ps gives %d KiB, started at %d", p, rss, started)
		}
	}
	slices.Sort(names)
	wantSame(t, "names", slices.Sorted(slices.Values(machineOddNames)), names)
	for _, line := range before {
		if slices.Contains(after, line) && !slices.Contains(ours, strings.TrimSuffix(line, " -")) {
			t.Errorf("ps shows %q, which is not among %q", line, ours)
		}
	}
}

func testMachineFilesystems(t *testing.T, f *testfleet.Fleet) {
	h := f.Hosts[0]
	h.Run(t, `for name; do
		mkdir -p "/mnt/$name"
		mount -t tmpfs -o size=9m covered "/mnt/$name"
		mount -t tmpfs -o size=$((++n))m,nr_inodes=100 odd "/mnt/$name"
		head -c 700000 /dev/zero >"/mnt/$name/file"
	done`, machineOddNames...)
	var odd []string
	devices := map[string]bool{}
	for _, fs := range testfleet.Run[storage.Filesystems](t, f.Admin, "list_filesystems", `{"run_as":"root"}`).Filesystems {
		mount := string(fs.Mountpoint)
		devices[h.Run(t, `stat -c %d "$1"`, mount)] = true
		machineAgree(t, mount, h.Run(t, `df -B1 --output=source,fstype,size "$1" | tail -1`, mount), fmt.Sprintln(fs.Device, fs.Type, *fs.Size))
		if name, ok := strings.CutPrefix(mount, "/mnt/"); ok { // the use of the others changes
			odd = append(odd, name)
			machineAgree(t, mount, h.Run(t, `df -B1 --output=used,avail,pcent,itotal,ipcent "$1" | tail -1`, mount),
				fmt.Sprintf("%d %d %.0f%% %d %.0f%%", *fs.Used, *fs.Available, math.Ceil(*fs.UsedPercent), *fs.Inodes, *fs.InodesUsedPercent))
			spelt, _ := (fs.Mountpoint + "/file").MarshalText()
			holding := testfleet.Run[storage.Filesystems](t, f.Admin, "list_filesystems", fmt.Sprintf(`{"path":%q}`, spelt)).Filesystems
			wantSame(t, "by path", []storage.Filesystem{fs}, holding)
		}
	}
	wantSame(t, "fullest first", machineOddNames, odd)
	wantSame(t, "devices", h.Run(t, `df --output=source | tail -n +2 | grep -cv covered`), strconv.Itoa(len(devices)))
}

// A FUSE mount whose server never reads is stuck as a dead NFS server's is.
func testMachineStuckMount(t *testing.T, f *testfleet.Fleet) {
	h := f.Hosts[0]
	h.Run(t, `mknod /dev/fuse c 10 229; mkdir /stuck
		systemd-run -u stuck bash -c 'exec 3<>/dev/fuse; mount -icn -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0,allow_other dead /stuck; sleep infinity'`)
	h.Await(t, `grep -q ' /stuck ' /proc/mounts`)
	for _, args := range []string{`{}`, `{}`, `{"path":"/stuck/file"}`, `{"where":"used_percent>=0"}`} {
		got := testfleet.Run[storage.Filesystems](t, f.Admin, "list_filesystems", args)
		if wantSame(t, args, []tool.Path{"/stuck"}, got.Stuck); !strings.Contains(args, "path") && got.Filesystems[0].UsedPercent == nil {
			t.Errorf("the others are not reported: %+v", got)
		}
	}
	wantSame(t, "diagnosis", "critical filesystem_stuck /stuck", diagnoseFirst(t, f, h.Name))
	wantSame(t, "threads that wait", "1", h.Run(t, `grep -ls fuse /proc/[0-9]*/task/*/wchan | wc -l`))

	h.Run(t, `systemctl stop stuck`)
	h.Await(t, `! grep -qs fuse /proc/[0-9]*/task/*/wchan`)
	if got := testfleet.Run[storage.Filesystems](t, f.Admin, "list_filesystems", `{"type":"fuse"}`); got.Stuck != nil || got.Filesystems[0].Unknown == "" {
		t.Errorf("once its server has gone: %+v", got)
	}
}

func testMachineDisks(t *testing.T, f *testfleet.Fleet) {
	var ours strings.Builder
	// Block devices are the kernel's, so other tests may add loop devices meanwhile.
	for _, d := range testfleet.Run[storage.Disks](t, f.Admin, "list_disks", `{"where":"size>0,name!=loop*"}`).Disks {
		fmt.Fprintln(&ours, d.Name, d.Type, d.Size, d.ReadOnly, d.Rotational)
	}
	machineAgree(t, "disks", f.Hosts[0].Run(t, `lsblk -abnr -e 7 -o NAME,TYPE,SIZE,RO,ROTA |
		awk '$3 > 0 { print $1, $2, $3, $4 ? "true" : "false", $5 ? "true" : "false" }' | sort -u`), ours.String())
}

func testMachineDevices(t *testing.T, f *testfleet.Fleet) {
	var ours strings.Builder
	for _, d := range testfleet.Run[machine.Devices](t, f.Admin, "list_devices", `{"kind":"pci","limit":1000}`).Devices {
		fmt.Fprintln(&ours, d.ID, d.Code)
	}
	// A virtual machine may have no PCI bus, and then both must be empty.
	wantSame(t, "devices", machineLines(f.Hosts[0].Run(t, `lspci -Dn | cut -d' ' -f1,3`)), machineLines(ours.String()))
}

func testMachinePackages(t *testing.T, f *testfleet.Fleet) {
	h := f.Hosts[0]
	h.Run(t, `cd /tmp; for name in odd+name.0 removed; do
		mkdir -p $name/{DEBIAN,etc}; touch $name/etc/$name; echo /etc/$name >$name/DEBIAN/conffiles
		printf 'Package: %s\nVersion: 2:1.0~rc1-1\nArchitecture: all\nMaintainer: tests\nDescription: a\n Version: 9\n' $name >$name/DEBIAN/control
		dpkg-deb -b $name
	done; dpkg -i removed.deb; dpkg -r removed; dpkg --unpack odd+name.0.deb`)
	var ours strings.Builder
	for _, p := range testfleet.Run[packages.List](t, f.Admin, "list_packages", `{"limit":1000}`).Packages {
		fmt.Fprintln(&ours, p.Name, p.Version, p.Arch, p.State)
	}
	machineAgree(t, "packages", h.Run(t, `dpkg-query -Wf '${Package} ${Version} ${Architecture} ${db:Status-Status}\n' | sed '/config-files$/d; s/ installed$//'`), ours.String())
}

func testMachineUsers(t *testing.T, f *testfleet.Fleet) {
	h := f.Hosts[0]
	h.Run(t, `useradd -u 4000000000 -G adm,users -c 'Zoë [ops], room 1' -d '/home/a b' 'odd.name$'`)
	got := testfleet.Run[machine.Users](t, f.Admin, "list_users", `{}`)
	var users, groups, memberships strings.Builder
	for _, u := range got.Users {
		fmt.Fprintf(&users, "%s:x:%d:%d:%s:%s:%s\n", u.Name, u.UID, u.GID, u.Comment, u.Home, u.Shell)
		fmt.Fprintln(&memberships, u.Name, strings.Join(u.Groups, " "))
	}
	for _, g := range got.Groups {
		fmt.Fprintf(&groups, "%s:x:%d:%s\n", g.Name, g.GID, strings.Join(g.Members, ","))
	}
	machineAgree(t, "users", h.Run(t, `getent passwd`), users.String())
	machineAgree(t, "groups", h.Run(t, `getent group`), groups.String())
	machineAgree(t, "memberships", h.Run(t, `for u in $(getent passwd | cut -d: -f1); do set $(id -nG $u); echo $u $1 $(printf '%s\n' "${@:2}" | sort); done`), memberships.String())
}

func testMachineSysctls(t *testing.T, f *testfleet.Fleet) {
	for _, group := range []string{"net.ipv4", "net.core", "kernel.sem", "vm"} {
		var ours strings.Builder
		for _, s := range testfleet.Run[machine.Sysctls](t, f.Admin, "list_sysctls", fmt.Sprintf(`{"key":%q,"limit":1000,"run_as":"root"}`, group)).Sysctls {
			if s.Value != nil && s.Key != "net.ipv4.tcp_fastopen_key" && !strings.HasSuffix(s.Key, "_time") {
				fmt.Fprintln(&ours, s.Key, "=", *s.Value)
			}
		}
		// One is a secret, and sysctl leaves out two old ones that end in _time.
		machineAgree(t, group, f.Hosts[0].Run(t, `sysctl "$1" | grep -Ev '(tcp_fastopen_key|_time) ='`, group), ours.String())
	}
}
