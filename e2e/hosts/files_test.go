//go:build hosts

package hosts

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/tools/tool"
)

// fileAnswer has the fields of every file tool's result that these tests look at.
type fileAnswer struct {
	Files, Matches, Entries []struct {
		Path, Target             tool.Path `json:",case:ignore"`
		Type, Mode, Owner, Group string    `json:",case:ignore"`
		Text                     string    `json:"text"`
		Size, Line               int64     `json:",case:ignore"`
		Modified                 time.Time `json:"modified_utc"`
	} `json:",case:ignore"`
	Size      int64  `json:"size"`
	Truncated bool   `json:"truncated"`
	Content   string `json:"content"`
	SHA256    string `json:"sha256"`
	Skipped   int    `json:"skipped"`
	ChangeID  string `json:"change_id"`
}

// filesAsRoot calls a tool. The members are JSON, with %q for plain strings.
func filesAsRoot(t *testing.T, f *testfleet.Fleet, name, members string, values ...any) fileAnswer {
	t.Helper()
	return testfleet.Run[fileAnswer](t, f.Admin, name, `{"run_as":"root",`+fmt.Sprintf(members, values...)+`}`)
}

// filesAgree compares records with those that a script prints, each ended by a NUL, in any order.
func filesAgree(t *testing.T, h *testhost.Host, script string, got []string) {
	t.Helper()
	want := strings.Split(strings.TrimSuffix(h.Run(t, "export LC_ALL=C; "+script), "\x00"), "\x00")
	slices.Sort(want)
	slices.Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-theirs +ours):\n%s", script, diff)
	}
}

func filesPrint(t *testing.T, h *testhost.Host, script, want string) {
	t.Helper()
	if got := h.Run(t, script); got != want {
		t.Errorf("%s: got %q, want %q", script, got, want)
	}
}

const filesOddTree = `mkdir -p /srv/odd && cd /srv/odd
	for name in plain 'a space' $'new\nline' '[brackets]*' $'bad\xff\xfe' 'back\xe9slash' -dash .dot 'é'; do
		mkdir -- "$name.d"
		printf 'first\nthe needle of %d\nlast' $RANDOM >"./$name"
		head -c $((RANDOM * 3)) /dev/zero >"./$name.d/$name"
		ln -s -- "$name" "./$name.link"
	done
	ln plain hard; mkfifo pipe; mknod null c 1 3; truncate -s 1G sparse
	chown deploy:4242 'a space'; chmod 4750 'a space'; touch -d 2001-02-03 plain`

func TestFileTools(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t, 1, testfleet.Grants{"app": `tools = ["*_file", "*_files"]
		run_as = ["root"]
		paths = ["/srv/app"]`})
	h := f.Hosts[0]
	h.Run(t, filesOddTree)

	t.Run("list_files agrees with ls and find", func(t *testing.T) {
		for _, dir := range []string{"/srv/odd", "/etc/systemd", "/usr/sbin"} {
			var names, facts []string
			for _, row := range filesAsRoot(t, f, "list_files", `"path":%q,"limit":1000`, dir).Files {
				names = append(names, strings.TrimPrefix(string(row.Path), dir+"/"))
			}
			filesAgree(t, h, "ls --zero "+dir, names)
			letters := map[string]string{"file": "f", "directory": "d", "symlink": "l", "pipe": "p", "device": "c"}
			for _, row := range filesAsRoot(t, f, "list_files", `"path":%q,"depth":99,"hidden":true,"limit":1000`, dir).Files {
				facts = append(facts, fmt.Sprintln(row.Path, letters[row.Type], row.Size, row.Mode, row.Owner, row.Group, row.Modified.Unix(), row.Target))
			}
			filesAgree(t, h, "find "+dir+` -mindepth 1 -printf '%p %y %s %04m %u %g %Ts %l\n\0'`, facts)
		}
		var found []string
		for _, row := range filesAsRoot(t, f, "list_files", `"path":"/usr","depth":99,"name":"lib*.so.*","type":"file","where":"size>500000"`).Files {
			found = append(found, string(row.Path))
		}
		filesAgree(t, h, `find /usr -name 'lib*.so.*' -type f -size +500000c -print0`, found)
	})

	t.Run("search_files agrees with grep, and read_file with cat", func(t *testing.T) {
		for _, c := range []struct{ dir, ours, theirs string }{
			{"/srv/odd", "needle", "-F needle"}, {"/usr/lib/systemd/system", "/^(wants|requires)=.*sock/i", "-iE '^(wants|requires)=.*sock'"},
		} {
			var lines []string
			for _, m := range filesAsRoot(t, f, "search_files", `"path":%q,"grep":%q`, c.dir, c.ours).Matches {
				lines = append(lines, fmt.Sprintf("%s:%d:%s", m.Path, m.Line, m.Text))
				name, _ := m.Path.MarshalText()
				if got := filesAsRoot(t, f, "read_file", `"path":%q`, name).Content; got != h.ReadFile(t, string(m.Path)) {
					t.Errorf("%q reads as %q", m.Path, got)
				}
			}
			filesAgree(t, h, "grep -rnIZ -D skip "+c.theirs+" "+c.dir+` | perl -0777 -pe 's/\0(.*)\n/:$1\0/g'`, lines)
		}
	})

	t.Run("get_disk_usage agrees with du", func(t *testing.T) {
		h.Run(t, "mkdir -p /srv/du/a; cp -a /srv/odd /srv/du/a/; ln /srv/du/a/odd/sparse /srv/du/a/again")
		for _, c := range []struct{ dir, ours, theirs string }{
			{"/srv/du", `"depth":1`, "-d1"}, {"/srv/odd", `"depth":2,"exclude":["hard","*.link"]`, "-d2 --exclude=hard --exclude='*.link'"},
			{"/usr/share", `"depth":1`, "-d1"}, {"/srv/du", `"apparent_size":true,"exclude":["*.d"]`, "-d1 --apparent-size --exclude='*.d'"},
		} {
			got := filesAsRoot(t, f, "get_disk_usage", `"path":%q,%s`, c.dir, c.ours)
			sizes := []string{fmt.Sprintf("%d\t%s", got.Size, c.dir)}
			for _, row := range got.Entries {
				sizes = append(sizes, fmt.Sprintf("%d\t%s", row.Size, row.Path))
			}
			filesAgree(t, h, "du -0aB1 "+c.theirs+" "+c.dir, sizes)
		}
	})

	t.Run("an edit as root keeps owner, mode and capabilities", func(t *testing.T) {
		h.Run(t, `cd /srv; echo port=80 >conf; chown deploy:adm conf; chmod 640 conf; setcap cap_net_raw=p conf; ln -s conf conf.link`)
		filesAsRoot(t, f, "edit_file", `"path":"/srv/conf.link","old":"80","new":"81"`)
		filesPrint(t, h, `cd /srv; echo $(stat -c '%U:%G %a' conf; getcap conf; readlink conf.link; cat conf)`, "deploy:adm 640 conf cap_net_raw=p conf port=81")
	})

	t.Run("the kernel's permissions hold", func(t *testing.T) {
		h.Run(t, `cd /home/deploy; echo kept | tee readonly >shared; chown deploy readonly; chmod 444 readonly; chmod 666 shared`)
		for _, name := range []string{"/home/deploy/readonly", "/home/deploy/shared", "/etc/hostname"} {
			testfleet.Fail(t, f.Admin, "write_file", fmt.Sprintf(`{"run_as":"deploy","path":%q,"content":"x"}`, name), "permission_denied")
		}
		filesPrint(t, h, `cd /home/deploy; echo $(cat readonly shared; ls -A | grep fleetmcp)`, "kept kept")
	})

	t.Run("the node's own files are out of reach", func(t *testing.T) {
		h.Run(t, "ln -s /var/lib/fleetmcp /srv/state")
		for _, name := range []string{"/etc/fleetmcp/policy.toml", "/srv/state/node/host_key"} {
			testfleet.Fail(t, f.Admin, "read_file", fmt.Sprintf(`{"run_as":"root","path":%q}`, name), "protected_path")
			testfleet.Fail(t, f.Admin, "write_file", fmt.Sprintf(`{"path":%q,"content":"x"}`, name), "protected_path")
		}
		testfleet.Fail(t, f.Admin, "manage_file", `{"path":"/var/lib","action":"move","to":"/var/lib2"}`, tool.CodeOutsideLimit)
		filesPrint(t, h, "test -s /var/lib/fleetmcp/node/host_key; grep -c '^x$' /etc/fleetmcp/policy.toml || true", "0")
	})

	t.Run("a full disk leaves the old file whole", func(t *testing.T) {
		h.Run(t, `mkdir /srv/full; mount -t tmpfs -o size=64k tmpfs /srv/full; cd /srv/full; echo old >f; cat /dev/zero >filler 2>/dev/null || true`)
		large := strings.Repeat("x", 9000)
		for name, members := range map[string][]string{
			"write_file":  {`"path":"/srv/full/f","content":"` + large + `"`, `"path":"/srv/full/f","append":true,"content":"` + large + `"`},
			"edit_file":   {`"path":"/srv/full/f","old":"old","new":"new","revert_after":"1h"`},
			"manage_file": {`"path":"/srv/odd/plain.d","action":"move","to":"/srv/full/d"`},
		} {
			for _, m := range members {
				testfleet.Fail(t, f.Admin, name, "{"+m+"}", "disk_full")
			}
		}
		filesPrint(t, h, `cd /srv/full; echo $(cat f; ls -A . /srv/odd/plain.d)`, "old .: f filler /srv/odd/plain.d: plain")
	})

	t.Run("mounts", func(t *testing.T) {
		h.Run(t, `cd /srv; mkdir -p other tree/bound precious; mount -t tmpfs tmpfs other; touch precious/f tree/f; mount --bind precious tree/bound
			cp -a odd moving; rm moving/{pipe,null,hard}`)
		testfleet.Fail(t, f.Admin, "manage_file", `{"path":"/srv/tree","action":"delete","recursive":true}`, "holds_mount")
		testfleet.Fail(t, f.Admin, "manage_file", `{"path":"/srv/tree/bound","action":"delete","recursive":true}`, "busy")
		filesPrint(t, h, "echo $(ls /srv/precious /srv/tree)", "/srv/precious: f /srv/tree: bound f")

		const describe = `find . -printf '%p %y %m %u %g %T@ %l\n' -type f -size -1000k -exec sha256sum {} \; | sort | sha256sum`
		before := h.Run(t, "cd /srv/moving; "+describe)
		filesAsRoot(t, f, "manage_file", `"path":"/srv/moving","action":"move","to":"/srv/other/moved"`)
		filesPrint(t, h, "test ! -e /srv/moving; cd /srv/other/moved; "+describe, before)
	})

	t.Run("a mount that never answers hangs nothing", func(t *testing.T) {
		// Nobody reads this FUSE device, so every request waits.
		h.Run(t, `mkdir -p /srv/hang/stuck; echo needle >/srv/hang/f; test -e /dev/fuse || mknod /dev/fuse c 10 229
			systemd-run --unit=stuck bash -c 'exec 9<>/dev/fuse; mount -ci -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0,allow_other stuck /srv/hang/stuck; sleep 600'`)
		defer h.Run(t, "systemctl stop stuck")
		h.Await(t, "grep -q /srv/hang/stuck /proc/mounts")
		testfleet.Fail(t, f.Admin, "write_file", `{"path":"/srv/hang/stuck/f","content":"x"}`, "mount_stuck")
		if got := filesAsRoot(t, f, "search_files", `"path":"/srv/hang","grep":"needle"`); len(got.Matches) != 1 || got.Skipped != 1 {
			t.Errorf("got %+v, want one match and one entry skipped", got)
		}
	})

	t.Run("a link swapped in a loop never leads root outside paths", func(t *testing.T) {
		h.Run(t, `cd /srv; mkdir -p app/d outside; echo inside >app/d/f; echo OUTSIDE >outside/f; ln -s ../outside app/swap; chown -R deploy app
			systemd-run --unit=swap --uid=deploy --working-directory=/srv/app timeout 120 perl -e 'while (1) {
				rename "d", "t"; rename "swap", "d"; rename "t", "swap"; select undef, undef, undef, 0.00002 }'`)
		defer h.Run(t, "systemctl stop swap")
		const describe = "cd /srv/outside; stat -c '%n %a %U %i %z' . *; cat f"
		before, app := h.Run(t, describe), f.As(t, "app")
		done, refused := 0, 0
		for deadline := time.Now().Add(time.Minute); done < 500 || refused < 500; {
			for _, c := range []struct {
				name string
				args harness.Args
			}{
				{"read_file", harness.Args{"path": "/srv/app/d/f"}},
				{"write_file", harness.Args{"path": "/srv/app/d/f", "content": fmt.Sprint("inside ", done)}},
				{"search_files", harness.Args{"path": "/srv/app/d", "grep": "/side/i"}},
				{"manage_file", harness.Args{"path": "/srv/app/d/f", "action": "chmod", "mode": fmt.Sprint(600 + done%2)}},
			} {
				result, failure := harness.Try(t, app, c.name, c.args)
				switch {
				case strings.Contains(string(result.JSON), "OUTSIDE"), time.Now().After(deadline):
					t.Fatalf("after %d calls done and %d refused, %s gave %s", done, refused, c.name, result.JSON)
				case failure == nil:
					done++
				case failure.Code == tool.CodeOutsideLimit || failure.Code == "changed":
					refused++
				}
			}
		}
		filesPrint(t, h, describe, before)
	})
}
