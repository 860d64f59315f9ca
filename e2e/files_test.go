package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/merge"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools/tool"
)

const filesPolicy = `
[users.bob]
keys = [{{key "bob"}}]
grants = ["app"]

[grants.app]
hosts = "all"
tools = ["*_file", "*_files", "get_disk_usage"]
paths = [%q]
deny_paths = ["/**/*.key"]
commands = [["grep", "**"]]
`

type fileChange struct {
	Content  string `json:"content"`
	ChangeID string `json:"change_id"`
	State    string `json:"state"`
}

// filesFleet returns a fleet whose users may work in dir/app, and not in dir/app-old.
func filesFleet(t *testing.T, nodes int) (f *harness.Fleet, dir string) {
	dir = harness.TempDir(t)
	for _, name := range []string{"app", "app-old"} {
		harness.Must(t, os.Mkdir(dir+"/"+name, 0o777))
		harness.Must(t, os.Chmod(dir+"/"+name, 0o777))
	}
	return harness.Start(t, harness.Options{Nodes: nodes, Policy: fmt.Sprintf(filesPolicy, dir+"/app")}), dir
}

func wantFile(t *testing.T, name, want string) {
	t.Helper()
	if got, err := os.ReadFile(name); err != nil || string(got) != want {
		t.Fatalf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func onFile(name string, more ...any) harness.Args {
	args := harness.Args{"host": "node-1", "path": name}
	for pair := range slices.Chunk(more, 2) {
		args[pair[0].(string)] = pair[1]
	}
	return args
}

func TestFileLimits(t *testing.T) {
	t.Parallel()
	f, dir := filesFleet(t, 1)
	for _, name := range []string{"/app-old/k", "/app/tls.key"} {
		harness.Must(t, os.WriteFile(dir+name, []byte("kept"), 0o666))
		harness.Must(t, os.Chmod(dir+name, 0o666))
	}
	harness.Must(t, os.Symlink("../app-old", dir+"/app/out"))
	harness.Must(t, os.Symlink("tls.key", dir+"/app/alias"))
	refused := func(t *testing.T, name string) {
		harness.Fails(t, f.Client, tool.CodeOutsideLimit, "read_file", onFile(name))
		harness.Fails(t, f.Client, tool.CodeOutsideLimit, "write_file", onFile(name, "content", "x"))
		harness.Fails(t, f.Client, tool.CodeOutsideLimit, "manage_file", onFile(name, "action", "copy", "to", dir+"/app/copy"))
		wantFile(t, name, "kept")
		harness.Fails(t, f.Client, "not_found", "read_file", onFile(dir+"/app/copy"))
	}
	allowed := func(t *testing.T, name string) {
		harness.Call[any](t, f.Client, "write_file", onFile(name, "content", "written"))
		wantFile(t, name, "written")
		wantFile(t, name, harness.Call[fileChange](t, f.Client, "read_file", onFile(name)).Content)
	}
	t.Run("paths allows", func(t *testing.T) { allowed(t, dir+"/app/conf") })
	t.Run("paths refuses", func(t *testing.T) { refused(t, dir+"/app-old/k"); refused(t, dir+"/app/out/k") })
	t.Run("deny_paths allows", func(t *testing.T) { allowed(t, dir+"/app/tls.key.txt") })
	t.Run("deny_paths refuses", func(t *testing.T) {
		refused(t, dir+"/app/tls.key")
		refused(t, dir+"/app/alias")
		for name, args := range map[string]harness.Args{"list_files": onFile(dir+"/app", "type", "file"), "search_files": onFile(dir+"/app", "grep", "kept")} {
			if got, failure := harness.Try(t, f.Client, name, args); failure != nil || strings.Contains(string(got.JSON), `tls.key"`) {
				t.Errorf("%s shows %s", name, got.JSON)
			}
		}
	})
}

func TestFilesFromTheCommandLine(t *testing.T) {
	t.Parallel()
	f, dir := filesFleet(t, 2)
	name := dir + "/app/etc/app.env"
	for _, words := range [][]string{
		{"create", "directory", filepath.Dir(name)},
		{"write", "file", name, "--content", "PORT=80\nDB_PASSWORD=hunter2hunter2\n"},
		{"patch", "file", name, "--old", "PORT=80", "--new", "PORT=81", "--validate", `["grep", "-q", "81", "` + name + `"]`},
		{"chmod", "file", name, "a+r"},
		{"copy", "file", name, name + ".copy"},
		{"move", "file", name + ".copy", name + ".moved"},
		{"get", "files", dir + "/app", "--depth", "3", "--where", "size>1,modified>-7d"},
		{"get", "disk-usage", dir + "/app", "--one-file-system"},
		{"get", "file", name, "--tail", "1"},
		{"delete", "file", name},
	} {
		if out := harness.Succeeds(t, f.Fleetctl(t, append(words, "-H", "node-1")...)); strings.Contains(out, "hunter2") {
			t.Errorf("%s shows the secret:\n%s", words, out)
		}
	}
	wantFile(t, name+".moved", "PORT=81\nDB_PASSWORD=hunter2hunter2\n")
	for want, more := range map[string][]string{"PORT=81": nil, "PORT=<*>": {"--group-by", "pattern"}} {
		out := harness.Succeeds(t, f.Fleetctl(t, append([]string{"search", "files", dir + "/app", "/port/i"}, more...)...))
		if !strings.Contains(out, want) || strings.Count(out, "node-[1-2]") != 1 {
			t.Errorf("want one row with %q from both nodes:\n%s", want, out)
		}
	}
	if got := harness.Call[merge.Answer](t, f.Client, "read_file", onFile(name+".moved", "host", "all")); len(got.Groups) != 1 {
		t.Errorf("equal secrets must compare equal: %+v", got)
	}
}

func TestChangesThatUndoThemselves(t *testing.T) {
	t.Parallel()
	f, dir := filesFleet(t, 1)
	node := f.Nodes[0]
	change := func(t *testing.T, file, after string) (name string, confirm harness.Args) {
		name = dir + "/app/" + file
		harness.Call[any](t, f.Client, "write_file", onFile(name, "content", "old"))
		id := harness.Call[fileChange](t, f.Client, "edit_file", onFile(name, "old", "old", "new", "new", "revert_after", after)).ChangeID
		return name, harness.Args{"host": "node-1", "change_id": id}
	}
	audited := func(t *testing.T, confirm harness.Args, code string) {
		harness.Eventually(t, "the undo is audited", func() bool {
			return slices.ContainsFunc(harness.Audit(t, node), func(l audit.Line) bool {
				return l.Event == audit.Revert && l.Code == code && l.User == "demo" && "chg-"+l.CallID == confirm["change_id"]
			})
		})
	}

	t.Run("only its caller confirms", func(t *testing.T) {
		name, confirm := change(t, "confirmed", "1h")
		harness.Fails(t, f.Connect(t, f.Gateway, "bob"), "change_not_found", "confirm_change", confirm)
		harness.Fails(t, f.Connect(t, node, "bob"), "change_not_found", "confirm_change", confirm)
		harness.Fails(t, f.Client, "change_pending", "write_file", onFile(name, "content", "newer"))
		harness.Succeeds(t, f.Fleetctl(t, "confirm", "change", confirm["change_id"].(string), "-H", "node-1"))
		harness.Call[any](t, f.Client, "write_file", onFile(name, "content", "new", "append", true))
		wantFile(t, name, "newnew")
		harness.Eventually(t, "bob's attempt is audited", func() bool {
			return slices.ContainsFunc(harness.Audit(t, node), func(l audit.Line) bool { return l.User == "bob" && l.Code == "change_not_found" })
		})
	})
	t.Run("a direct caller must connect again", func(t *testing.T) {
		direct := f.Connect(t, node, "bob")
		id := harness.Call[fileChange](t, direct, "write_file", onFile(dir+"/app/direct", "content", "new", "revert_after", "1h")).ChangeID
		harness.Fails(t, direct, "old_connection", "confirm_change", harness.Args{"change_id": id})
		harness.Call[any](t, f.Connect(t, node, "bob"), "confirm_change", harness.Args{"change_id": id})
	})
	t.Run("unconfirmed", func(t *testing.T) {
		name, confirm := change(t, "unconfirmed", "1s")
		audited(t, confirm, "reverted")
		wantFile(t, name, "old")
		harness.Fails(t, f.Client, "change_reverted", "confirm_change", confirm)
	})
	t.Run("across a crash of the node", func(t *testing.T) {
		name, confirm := change(t, "crashed", "3s")
		edited, confirmEdited := change(t, "edited", "3s")
		node.Stop(syscall.SIGKILL)
		harness.Must(t, os.WriteFile(edited, []byte("someone's"), 0))
		harness.Must(t, node.Start(t.Context()))
		audited(t, confirm, "reverted")
		audited(t, confirmEdited, "superseded")
		wantFile(t, name, "old")
		wantFile(t, edited, "someone's")
	})
}
