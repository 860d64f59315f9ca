package storage

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/moby/sys/mountinfo"

	"fleetmcp/tools/tool/tooltest"
)

func mountsOf(t *testing.T, lines ...string) []*mountinfo.Info {
	mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(strings.Join(lines, "\n")), nil)
	if err != nil {
		t.Fatal(err)
	}
	return mounts
}

func TestPathFindsItsFilesystem(t *testing.T) {
	call := tooltest.NewCall(t)
	root := tooltest.Tree(t, map[string]string{"link": "-> /proc/version"})
	list := func(args string) []Filesystem {
		return tooltest.Run[Filesystems](t, call, listFilesystems, args).Filesystems
	}
	s, err := statfs(root)
	if got := list(fmt.Sprintf(`{"path":%q}`, root)); err != nil || len(got) != 1 || *got[0].Size != s.size {
		t.Errorf("%+v, want %d bytes (%v)", got, s.size, err)
	}
	if got := list(fmt.Sprintf(`{"path":"%s/link"}`, root)); len(got) != 1 || got[0].Type != "proc" || got[0].UsedPercent != nil {
		t.Errorf("%+v", got)
	}
	isProc := func(f Filesystem) bool { return f.Type == "proc" }
	if slices.ContainsFunc(list(""), isProc) || !slices.ContainsFunc(list(`{"type":"*","limit":1000}`), isProc) {
		t.Error("a filesystem without space must be listed only when asked for")
	}
	tooltest.Fail(t, call, listFilesystems, fmt.Sprintf(`{"path":"%s/missing"}`, root), "not_found")
}

func TestCoveredMountsAreLeftOut(t *testing.T) {
	var visible []int
	for _, m := range uncovered(mountsOf(t,
		"1 1 8:1 / / rw - ext4 /dev/sda1 rw",
		"2 1 0:2 / /a rw - tmpfs under rw",
		"3 2 0:3 / /a/inner rw - tmpfs inside-under rw",
		"4 2 0:4 / /a rw - tmpfs over rw",
		"5 1 0:5 / /b/deep rw - tmpfs beneath rw",
		"6 1 0:6 / /b rw - tmpfs above rw",
		"7 1 0:7 / /bb rw - tmpfs beside rw",
	)) {
		visible = append(visible, m.ID)
	}
	if !slices.Equal(visible, []int{1, 4, 6, 7}) {
		t.Error(visible)
	}
}

func TestReadOnlyAfterAnError(t *testing.T) {
	for line, want := range map[string][2]bool{
		"rw - ext4 d rw,errors=remount-ro": {false, false},
		"ro - ext4 d rw":                   {true, false},
		"ro - ext4 d ro":                   {true, false},
		"rw - ext4 d ro":                   {true, true},
		"rw - ext4 d rw,emergency_ro":      {true, true},
		"rw - squashfs d ro":               {true, false},
	} {
		if f := describe(mountsOf(t, "2 1 8:1 / /m "+line)[0]); [2]bool{f.ReadOnly, f.Aborted} != want {
			t.Errorf("%s: %+v", line, f)
		}
	}
}

func TestReservedSpaceCountsAsDfDoes(t *testing.T) {
	var f Filesystem
	if f.record(space{size: 1000, free: 50}, nil); *f.Used != 950 || *f.UsedPercent != 100 || f.InodesUsedPercent != nil {
		t.Errorf("%+v", f)
	}
}

func TestStuckMountsCostOneWaitAndOneProbeEach(t *testing.T) {
	mounts := mountsOf(t, "2 1 0:2 / /dead rw - nfs a:/ rw", "3 1 0:3 / /fine rw - tmpfs t rw", "4 1 0:4 / /gone rw - nfs b:/ rw", "5 1 0:5 / /auto rw - autofs a rw")
	synctest.Test(t, func(t *testing.T) {
		var waiting atomic.Int32
		recovered := make(chan struct{})
		ask := func(path string) (space, error) {
			if path == "/fine" {
				return space{size: 10, free: 5, available: 5}, nil
			}
			waiting.Add(1)
			<-recovered
			return space{}, syscall.ESTALE
		}
		stuck := func() (names string) {
			for _, f := range measure(t.Context(), ask, mounts, false) {
				if names += fmt.Sprint(f.Mountpoint, " ", f.Stuck, " "); (f.Unknown == "") != (f.UsedPercent != nil) {
					t.Errorf("%+v", f)
				}
			}
			return names
		}
		began := time.Now()
		for range 3 {
			if got := stuck(); got != "/dead true /fine false /gone true " {
				t.Error(got)
			}
		}
		if waiting.Load() != 2 || time.Since(began) != patience {
			t.Errorf("%d probes wait, and three calls took %v", waiting.Load(), time.Since(began))
		}
		close(recovered)
		synctest.Wait()
		if got := stuck(); strings.Contains(got, "true") {
			t.Error(got)
		}
	})
}
