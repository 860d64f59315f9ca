package files

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/tool/tooltest"
)

func manageWith(t testing.TB, action, name, more string, values ...any) manageResult {
	t.Helper()
	return tooltest.Run[manageResult](t, tooltest.NewCall(t), manageFile, args(`"action":%s,"path":%s`+more, append([]any{action, name}, values...)...))
}

func TestChmodAndChownOfATreeFollowNoLink(t *testing.T) {
	root := tree(t, "d/sub/f", "", "d/link", "-> ../outside", "outside", "")
	equal(t, "changed", manageWith(t, "chmod", root+"/d", `,"mode":"go-rwx","recursive":true`).Changed, 3)
	equal(t, "modes", modeOf(root+"/d/sub")+modeOf(root+"/d/sub/f")+modeOf(root+"/outside"), "070006000644")
	equal(t, "a named link is followed", manageWith(t, "chmod", root+"/d/link", `,"mode":"u+x"`).Mode+modeOf(root+"/outside"), "07440744")

	refuse(t, "owner_not_found", manageFile, root+"/d", `"action":"chown","owner":"no-such-user"`)
	if os.Geteuid() != 0 {
		refuse(t, "permission_denied", manageFile, root+"/d", `"action":"chown","owner":"root"`)
		return
	}
	got := manageWith(t, "chown", root+"/d", `,"owner":"1234:root","recursive":true`)
	equal(t, "result", fmt.Sprint(got.Changed, got.Owner, got.Group), "41234root")
	equal(t, "entries of the new owner", strings.Count(snapshot(root), " 1234:0 "), 4)
}

func TestMkdir(t *testing.T) {
	root := tree(t, "f", "")
	refuse(t, "not_found", manageFile, root+"/a/b", `"action":"mkdir"`)
	refuse(t, "already_exists", manageFile, root+"/f", `"action":"mkdir"`)
	equal(t, "mode", manageWith(t, "mkdir", root+"/a/b", `,"recursive":true,"mode":"0770"`).Mode, "0770")
	equal(t, "again", manageWith(t, "mkdir", root+"/a/b", "").Changed, 0)
}

func TestDeleteFollowsNoLink(t *testing.T) {
	root := tree(t, "d/sub/odd \n\xff", "", "d/link", "-> ../kept", "kept/f", "x", "link", "-> kept")
	refuse(t, "not_empty", manageFile, root+"/d", `"action":"delete"`)
	refuse(t, "not_found", manageFile, root+"/none", `"action":"delete"`)
	equal(t, "a tree", manageWith(t, "delete", root+"/d", `,"recursive":true`).Changed, 4)
	equal(t, "a link", manageWith(t, "delete", root+"/link/", `,"recursive":true`).Changed, 1)
	equal(t, "left", snapshot(root+"/kept")+fmt.Sprint(len(must(os.ReadDir(root)))), snapshot(tree(t, "kept/f", "x")+"/kept")+"1")
}

func TestCopyAndMoveKeepEverything(t *testing.T) {
	root := tree(t, "d/sub/odd \n\xff", "text", "d/link", "-> nowhere", "d/empty", "")
	check(os.Chmod(root+"/d/sub", 0o750))
	check(unix.Setxattr(root+"/d/empty", "user.origin", []byte("kept"), 0))
	want := snapshot(root + "/d")
	equal(t, "copied", manageWith(t, "copy", root+"/d", `,"to":%s,"recursive":true`, root+"/copy").Changed, 5)
	manageWith(t, "move", root+"/d", `,"to":%s`, root+"/moved")
	equal(t, "copy", snapshot(root+"/copy"), want)
	equal(t, "moved", snapshot(root+"/moved"), want)
	equal(t, "time", must(os.Stat(root+"/copy/sub")).ModTime(), must(os.Stat(root+"/moved/sub")).ModTime())
	equal(t, "names", len(must(os.ReadDir(root))), 2)
}

func TestCopyKeepsHoles(t *testing.T) {
	root := tree(t, "sparse", "start")
	check(os.Truncate(root+"/sparse", 1<<40))
	manageWith(t, "copy", root+"/sparse", `,"to":%s`, root+"/copy")
	var st unix.Stat_t
	check(unix.Stat(root+"/copy", &st))
	equal(t, "size, and few blocks", fmt.Sprint(st.Size, st.Blocks < 1000), fmt.Sprint(1<<40, true))
}

func TestCopyAndMoveOverwriteOnlyWhenTold(t *testing.T) {
	root := tree(t, "a", "A", "b", "B", "link", "-> b", "d/f", "", "odd/f", "")
	check(os.Chmod(root+"/b", 0o600))
	check(unix.Mkfifo(root+"/odd/pipe", 0o600))
	for _, action := range []string{"copy", "move"} {
		const more = `"action":%s,"to":%s`
		refuse(t, "already_exists", manageFile, root+"/a", more, action, root+"/b")
		refuse(t, "already_exists", manageFile, root+"/a", more+`,"overwrite":true`, action, root+"/d")
		refuse(t, "inside_itself", manageFile, root+"/a", more+`,"overwrite":true`, action, root+"/a")
		refuse(t, "inside_itself", manageFile, root+"/d", more+`,"recursive":true`, action, root+"/d/d")
		refuse(t, "not_found", manageFile, root+"/a", more, action, root+"/no/a")
	}
	refuse(t, "inside_itself", manageFile, root+"/link", `"action":"move","overwrite":true,"to":%s`, root+"/b")
	refuse(t, "is_directory", manageFile, root+"/d", `"action":"copy","to":%s`, root+"/e")
	refuse(t, "not_regular_file", manageFile, root+"/odd", `"action":"copy","recursive":true,"to":%s`, root+"/e")
	manageWith(t, "copy", root+"/a", `,"to":%s,"overwrite":true`, root+"/link")
	equal(t, "copied over", modeOf(root+"/b")+stored(root+"/b"), "0600A")
	manageWith(t, "move", root+"/d/f", `,"to":%s,"overwrite":true`, root+"/b")
	equal(t, "moved over", modeOf(root+"/b")+stored(root+"/b"), "0644")
}

func TestManageRefusesArgumentsThatItWouldIgnore(t *testing.T) {
	name := tree(t, "f", "") + "/f"
	for more, code := range map[string]string{
		`"action":"chmod"`: "missing_argument", `"action":"move"`: "missing_argument", `"action":"delete","to":"/x"`: "invalid_to",
		`"action":"chmod","mode":"999"`: "invalid_mode", `"action":"chown","owner":"--help"`: "invalid_owner", `"action":"chown","owner":"root:"`: "invalid_owner",
	} {
		refuse(t, code, manageFile, name, more)
	}
}
