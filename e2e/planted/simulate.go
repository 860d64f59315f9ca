package planted

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"fleetmcp/fleet/merge"
	"fleetmcp/tools"
	"fleetmcp/tools/packages"
	"fleetmcp/tools/storage"
	"fleetmcp/tools/systemd"
	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

// Simulate answers the question in this process, which needs no root. It returns
// the merged answer, and the answer with one entry for each host.
//
// For the file and the log, the real tools read a file for each host, whose path
// is then re-labelled. Packages, disks and services are made-up rows of the real
// tools' types, through the real filter and encoder. The merging is the gateway's.
func (q Question) Simulate(t testing.TB) (merged, unmerged []byte) {
	store := merge.NewStore(t.TempDir())
	defer store.Close()
	in := q.decode(t, []byte(q.Args))
	answer := func(args []byte, opts merge.Options) []byte {
		answers := merge.NewCollector(in, store)
		for host := 1; host <= Hosts; host++ {
			answers.Add(merge.Outcome{Host: Name(host), Result: q.result(t, q, args, host)})
		}
		out, err := answers.Answer(opts)
		check(t, err)
		return out.JSON
	}
	return answer(merge.Arguments(in), merge.Options{Budget: tool.DefaultBudget}), answer(in.Raw, merge.Options{Unmerged: true})
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (q Question) decode(t testing.TB, args []byte) *tool.Input {
	declared, err := tools.Host().Find(q.Tool)
	check(t, err)
	in, err := declared.Decode(args)
	check(t, err)
	return in
}

func configFile(t testing.TB, q Question, args []byte, host int) []byte {
	return q.runOn(t, args, ConfigFile, Config(q.IsOdd(host)), host)
}

func logFile(t testing.TB, q Question, args []byte, host int) []byte {
	return q.runOn(t, args, "/var/log/app.log", Log(host, q.IsOdd(host)), host)
}

// runOn runs the tool on a temporary file that stands for the one at path.
func (q Question) runOn(t testing.TB, args []byte, path, content string, host int) []byte {
	file, written := filepath.Join(t.TempDir(), filepath.Base(path)), moment(host)
	check(t, os.WriteFile(file, []byte(content), 0o600))
	check(t, os.Chtimes(file, written, written))
	out, err := q.decode(t, bytes.ReplaceAll(args, []byte(path), []byte(file))).Run(t.Context(), tooltest.NewCall(t))
	check(t, err)
	return bytes.ReplaceAll(out.JSON, []byte(file), []byte(path))
}

func moment(host int) time.Time { return time.Date(2026, 3, 1, 12, host, 0, 0, time.UTC) }

// page filters rows as a node does, and encodes the result that holds them.
func page[R any](t testing.TB, q Question, args []byte, rows []R, result func([]R, tool.Page) any) []byte {
	in := q.decode(t, args)
	kept := tool.RowsFor[R](in.Query, nil)
	for i := range rows {
		kept.Add(&rows[i])
	}
	out, err := in.Encode(result(kept.Page()), nil)
	check(t, err)
	return out.JSON
}

func packageRows(t testing.TB, q Question, args []byte, host int) []byte {
	openssl := packages.Package{Name: "openssl", Version: "3.0.17-1~deb12u3", Arch: "amd64"}
	if q.IsOdd(host) {
		openssl.Version = OldVersion
	}
	return page(t, q, args, []packages.Package{openssl}, func(rows []packages.Package, p tool.Page) any {
		return &packages.List{Packages: rows, Page: p}
	})
}

func filesystemRows(t testing.TB, q Question, args []byte, host int) []byte {
	const size = 500 << 30
	var rows []storage.Filesystem
	for i, mountpoint := range []tool.Path{"/", "/var", "/data"} {
		percent := float64(20 + host*(i+3)%60)
		if q.IsOdd(host) && mountpoint == "/data" {
			percent = 91 + float64(host%8)
		}
		used := uint64(size * percent / 100)
		rows = append(rows, storage.Filesystem{
			Mountpoint: mountpoint, Device: fmt.Sprintf("/dev/nvme%dn1p1", i), Type: "ext4", Options: "rw,relatime",
			Size: new(uint64(size)), Used: &used, Available: new(size - used), UsedPercent: &percent,
			Inodes: new(uint64(32 << 20)), InodesUsedPercent: new(percent / 4),
		})
	}
	return page(t, q, args, rows, func(rows []storage.Filesystem, p tool.Page) any {
		return &storage.Filesystems{Filesystems: rows, Page: p}
	})
}

func serviceRows(t testing.TB, q Question, args []byte, host int) []byte {
	var failed []systemd.Service
	if q.IsOdd(host) {
		failed = append(failed, systemd.Service{
			Unit: "app.service", Scope: "system", LoadState: "loaded", ActiveState: "failed", SubState: "failed", UnitFileState: "enabled",
			Since: moment(host), ExecMainStatus: new(1), Result: "exit-code", RestartCount: new(host % 6), Description: "Order service",
		})
	}
	return page(t, q, args, failed, func(rows []systemd.Service, p tool.Page) any {
		return &struct {
			Services []systemd.Service `json:"services"`
			tool.Page
		}{rows, p}
	})
}
