package files

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

type use struct {
	tool *tool.Tool
	args string
}

// everyUse returns a call of each kind on a file that holds "text". spare is a granted file.
func everyUse(name, spare string) []use {
	on := func(t *tool.Tool, more string, values ...any) use {
		return use{t, args(`"path":%s`+more, append([]any{name}, values...)...)}
	}
	return []use{
		on(readFile, ""), on(listFiles, ""), on(searchFiles, `,"grep":"t"`), on(getDiskUsage, ""),
		on(editFile, `,"old":"text","new":"x"`), on(writeFile, `,"content":"x"`), on(writeFile, `,"content":"x","append":true`),
		on(manageFile, `,"action":"chmod","mode":"0600"`), on(manageFile, `,"action":"copy","to":%s`, spare+".copy"),
		{manageFile, args(`"action":"copy","overwrite":true,"path":%s,"to":%s`, spare, name)},
		on(manageFile, `,"action":"move","to":%s,"overwrite":true`, spare),
	}
}

func allRefused(t *testing.T, call *tool.Call, root, code string, uses ...use) {
	t.Helper()
	before := snapshot(root)
	for _, u := range uses {
		tooltest.Fail(t, call, u.tool, u.args, code)
	}
	equal(t, "the tree", snapshot(root), before)
}

func TestPathsAllow(t *testing.T) {
	root := tree(t, "app/real/f", "text", "app/link", "-> real", "app/spare", "")
	for _, u := range everyUse(root+"/app/link/f", root+"/app/spare") {
		tooltest.Run[any](t, granted(t, root+"/app"), u.tool, u.args)
	}
}

func TestPathsRefuse(t *testing.T) {
	root := tree(t, "app/spare", "", "app-old/k", "text", "app/out", "-> ../app-old", "app/dangling", "-> ../app-old/new", "app/file", "-> ../app-old/k")
	call := granted(t, root+"/app")
	for _, name := range []string{"/app-old/k", "/app/out/k", "/app/out/missing"} {
		allRefused(t, call, root, tool.CodeOutsideLimit, everyUse(root+name, root+"/app/spare")...)
	}
	for _, link := range []string{"/app/file", "/app/dangling"} {
		uses := everyUse(root+link, root+"/app/spare")
		allRefused(t, call, root, tool.CodeOutsideLimit, uses[:len(uses)-1]...) // the link itself may be moved
	}
	allRefused(t, call, root, "invalid_path", use{readFile, args(`"path":%s`, root+"/app/../app-old/k")})
}

func TestDenyPathsAndOwnFilesRefuse(t *testing.T) {
	root := tree(t, "app/keys/k", "text", "app/alias", "-> keys", "app/spare", "", "in/keys/k", "", "other/", "")
	denying := tooltest.NewCall(t, tool.Limit{Paths: []string{root}, DenyPaths: []string{root + "/app/keys", root + "/new/keys"}})
	protecting := granted(t, "/")
	protecting.Limits.Protected = []string{root + "/app/keys", root + "/new/keys"}
	for code, call := range map[string]*tool.Call{tool.CodeOutsideLimit: denying, "protected_path": protecting} {
		for _, name := range []string{"/app/keys/k", "/app/alias/k"} {
			allRefused(t, call, root, code, everyUse(root+name, root+"/app/spare")...)
		}
		for _, action := range []string{"move", "copy"} {
			allRefused(t, call, root, code, use{manageFile, args(`"action":%s,"recursive":true,"path":%s,"to":%s`, action, root+"/in", root+"/new")})
		}
		for _, more := range []string{`"delete"`, `"chmod","mode":"0700"`, `"chown","owner":"1"`, `"move","to":"` + root + `/other/a"`, `"copy","to":"` + root + `/other/a"`} {
			allRefused(t, call, root, tool.CodeOutsideLimit, use{manageFile, args(`"path":%s,"recursive":true,"action":`+more, root+"/app")})
		}
		listed := tooltest.Run[listResult](t, call, listFiles, args(`"path":%s,"depth":9`, root+"/app"))
		equal(t, "listed", paths(root, listed), "/app/alias /app/spare")
		equal(t, "denied", listed.Denied, 1)
		equal(t, "found", len(tooltest.Run[searchResult](t, call, searchFiles, args(`"path":%s,"grep":"text"`, root)).Matches), 0)
		equal(t, "measured", tooltest.Run[usageResult](t, call, getDiskUsage, args(`"path":%s`, root+"/app")).Inodes, 3)
	}
}

func TestADeniedLinkDeniesItsTarget(t *testing.T) {
	root := tree(t, "data/k", "text", "secret.pem", "-> data/k", "spare", "")
	call := tooltest.NewCall(t, tool.Limit{Paths: []string{root}, DenyPaths: []string{root + "/*.pem"}})
	allRefused(t, call, root, tool.CodeOutsideLimit, everyUse(root+"/data/k", root+"/spare")...)
}

func TestAMovedLinkCannotWidenAGrant(t *testing.T) {
	root := tree(t, "app/link", "-> /")
	allRefused(t, granted(t, root+"/app", root+"/spare"), root, tool.CodeOutsideLimit,
		use{manageFile, args(`"action":"move","path":%s,"to":%s`, root+"/app/link", root+"/spare")})
}

func TestSetuidNeedsAnyCommand(t *testing.T) {
	root := tree(t, "suid", "text", "plain", "")
	check(unix.Chmod(root+"/suid", 0o4700))
	uses := []use{
		{manageFile, args(`"action":"copy","path":%s,"to":%s`, root+"/suid", root+"/copy")},
		{editFile, args(`"path":%s,"old":"text","new":"x"`, root+"/suid")},
		{manageFile, args(`"action":"copy","overwrite":true,"path":%s,"to":%s`, root+"/plain", root+"/suid")},
		{manageFile, args(`"action":"chmod","path":%s,"mode":"a+rx","recursive":true`, root)},
		{manageFile, args(`"action":"chmod","path":%s,"mode":"g+s"`, root+"/plain")},
		{writeFile, args(`"path":%s,"content":"x","mode":"4755"`, root+"/new")},
	}
	allRefused(t, granted(t, root), root, tool.CodeOutsideLimit, uses...)
	for _, u := range uses {
		tooltest.Run[any](t, tooltest.NewCall(t), u.tool, u.args)
	}
	equal(t, "kept", modeOf(root+"/suid"), "4755")
}

func TestValidateObeysCommands(t *testing.T) {
	root := tree(t, "f", "text")
	call := tooltest.NewCall(t, tool.Limit{Paths: []string{root}, Commands: [][]string{{"true"}}})
	allRefused(t, call, root, tool.CodeOutsideLimit, use{writeFile, args(`"path":%s,"content":"x","validate":["touch",%s]`, root+"/f", root+"/ran")})
	equal(t, "validated", tooltest.Run[writeResult](t, call, writeFile, args(`"path":%s,"content":"x","validate":["true"]`, root+"/f")).Validated, true)
}

func TestALinkSwappedInNeverLeadsOutside(t *testing.T) {
	root := tree(t, "app/d/f", "inside", "app/swap", "-> ../outside", "outside/f", "OUTSIDE")
	before := snapshot(root + "/outside")
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			default:
				check(unix.Renameat2(unix.AT_FDCWD, root+"/app/d", unix.AT_FDCWD, root+"/app/swap", unix.RENAME_EXCHANGE))
			}
		}
	}()
	defer func() { close(stop); <-stopped }()
	call, name := granted(t, root+"/app"), root+"/app/d/f"
	for done, refused := 0, 0; done < 100 || refused < 100; {
		for _, u := range []use{
			{readFile, args(`"path":%s`, name)}, {searchFiles, args(`"path":%s,"grep":"/side/i"`, root+"/app")},
			{writeFile, args(`"path":%s,"content":"inside"`, name)},
			{manageFile, args(`"action":"chmod","mode":"go-r","recursive":true,"path":%s`, root+"/app")},
		} {
			got, err := tooltest.Try[any](t, call, u.tool, u.args)
			if err != nil {
				refused++
			} else if done++; strings.Contains(args("%s", got), "OUTSIDE") {
				t.Fatalf("%s gave %v", u.tool.Name, got)
			}
		}
	}
	equal(t, "outside", snapshot(root+"/outside"), before)
	equal(t, "names outside", len(must(os.ReadDir(root))), 2)
}
