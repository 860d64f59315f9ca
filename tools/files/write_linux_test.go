package files

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

func changeWith(t testing.TB, declared *tool.Tool, name, more string, values ...any) writeResult {
	t.Helper()
	return tooltest.Run[writeResult](t, tooltest.NewCall(t), declared, args(`"path":%s,`+more, append([]any{tool.Path(name)}, values...)...))
}

// refuse also checks that the file and its folder are as they were.
func refuse(t *testing.T, code string, declared *tool.Tool, name, more string, values ...any) {
	t.Helper()
	folder := name[:strings.LastIndexByte(name, '/')]
	before := snapshot(folder)
	tooltest.Fail(t, tooltest.NewCall(t), declared, args(`"path":%s,`+more, append([]any{tool.Path(name)}, values...)...), code)
	equal(t, "after "+code, snapshot(folder), before)
}

func TestWriteCreatesReplacesAndAppends(t *testing.T) {
	root := tree(t)
	name := root + "/a/b/odd \n[\xff]"
	refuse(t, "not_found", writeFile, name, `"content":"x"`)
	equal(t, "dry run", changeWith(t, writeFile, name, `"content":"x","parents":true,"dry_run":true`).Created, true)
	equal(t, "made by a dry run", len(must(os.ReadDir(root))), 0)

	made := changeWith(t, writeFile, name, `"content":"one\n","parents":true`)
	equal(t, "made", fmt.Sprint(made.Created, made.Mode, modeOf(name), stored(name)), "true06440644one\n")
	equal(t, "again", changeWith(t, writeFile, name, `"content":"one\n"`).Changed, false)

	log := must(os.OpenFile(name, os.O_APPEND|os.O_WRONLY, 0))
	defer log.Close()
	added := changeWith(t, writeFile, name, `"content":"two\n","append":true,"if_match":%s`, strings.ToUpper(made.SHA256))
	equal(t, "hash", added.SHA256, digest([]byte("one\ntwo\n")))
	must(log.WriteString("three\n"))
	equal(t, "a writer that had it open goes on", stored(name), "one\ntwo\nthree\n")

	refuse(t, "stale_hash", writeFile, name, `"content":"x","if_match":%s`, made.SHA256)
	refuse(t, "stale_hash", writeFile, name+"2", `"content":"x","if_match":%s`, made.SHA256)
	refuse(t, "invalid_if_match", writeFile, name, `"content":"x","if_match":""`)
	changeWith(t, writeFile, name, `"content":"","mode":600`)
	equal(t, "emptied", modeOf(name)+stored(name), "0600")
}

func TestWriteKeepsModeOwnerAttributesAndLinks(t *testing.T) {
	root := tree(t, "real", "port=80\n", "link", "-> real")
	name := root + "/real"
	check(os.Chmod(name, 0o640))
	check(unix.Setxattr(name, "user.origin", []byte("kept"), 0))
	if os.Geteuid() == 0 {
		check(os.Chown(name, 1234, 5678))
	}
	before := snapshot(root)
	changeWith(t, editFile, root+"/link", `"old":"80","new":"81"`)
	changeWith(t, writeFile, root+"/link", `"content":"port=82\n"`)
	equal(t, "all but the port", snapshot(root), strings.Replace(before, "port=80", "port=82", 1))
}

func TestWriteKeepsAnACLAndGainsNoneFromTheFolder(t *testing.T) {
	// Version 2, then tag, rights and id of user::rw-, user:1234:r--, group::---, mask::r-- and other::---.
	const none = "\xff\xff\xff\xff"
	const acl = "\x02\x00\x00\x00" + "\x01\x00\x06\x00" + none + "\x02\x00\x04\x00\xd2\x04\x00\x00" +
		"\x04\x00\x00\x00" + none + "\x10\x00\x04\x00" + none + "\x20\x00\x00\x00" + none
	root := tree(t, "with", "", "inheriting/without", "")
	check(unix.Setxattr(root+"/with", aclAttribute, []byte(acl), 0))
	check(unix.Setxattr(root+"/inheriting", "system.posix_acl_default", []byte(acl), 0))
	for name, want := range map[string]string{root + "/with": "0640" + acl, root + "/inheriting/without": "0644"} {
		changeWith(t, writeFile, name, `"content":"x"`)
		got, _ := sized(func(buf []byte) (int, error) { return unix.Getxattr(name, aclAttribute, buf) })
		equal(t, name, modeOf(name)+string(got), want)
	}
}

func TestWriteRefusesWhatIsNotAStoredFile(t *testing.T) {
	root := tree(t, "dir/", "")
	check(unix.Mkfifo(root+"/pipe", 0o600))
	refuse(t, "is_directory", writeFile, root+"/dir", `"content":"x"`)
	refuse(t, "not_regular_file", writeFile, root+"/pipe", `"content":"x","append":true`)
	refuse(t, "not_found", editFile, root+"/none", `"old":"a","new":"b"`)
	tooltest.Fail(t, tooltest.NewCall(t), writeFile, `{"path":"/proc/self/comm","content":"x"}`, "kernel_file")
}

func TestWriteRefusesWhatAReadShowedInPlaceOfTheBytes(t *testing.T) {
	root := tree(t, "env", "PORT=80\nDB_PASSWORD="+password+"\n", "latin1", "caf\xe9\n", "large", numbered(1, 300_000))
	for name, code := range map[string]string{"env": "invalid_content", "latin1": "not_utf8", "large": "partial_content"} {
		refuse(t, code, writeFile, root+"/"+name, `"content":%s`, *readWith(t, root+"/"+name, "").Content+"more\n")
	}
}

func TestAFileTooLargeToLoadCanBeAppendedToOrReplaced(t *testing.T) {
	name := tree(t, "log", "") + "/log"
	check(os.Truncate(name, 1<<32))
	equal(t, "size", changeWith(t, writeFile, name, `"content":"end\n","append":true`).Size, 1<<32+4)
	equal(t, "stored size", must(os.Stat(name)).Size(), 1<<32+4)
	for declared, more := range map[*tool.Tool]string{editFile: `"old":"a","new":""`, writeFile: `"content":"x","append":true,"mode":"0600"`} {
		tooltest.Fail(t, tooltest.NewCall(t), declared, args(`"path":%s,`+more, name), "file_too_large")
	}
	changeWith(t, writeFile, name, `"content":""`)
	equal(t, "emptied", stored(name), "")
}

func TestEditTouchesOnlyWhatItNames(t *testing.T) {
	for _, c := range []struct{ name, before, edit, after string }{
		{"text", "a\nb\nc", `"old":"b","new":"x\ny"`, "a\nx\ny\nc"},
		{"a line", "a\nb\nc\n", `"start_line":2,"new":"x"`, "a\nx\nc\n"},
		{"lines deleted", "a\nb\nc\n", `"start_line":1,"end_line":2,"new":""`, "c\n"},
		{"no last line end", "a\nb", `"start_line":2,"new":"x"`, "a\nx"},
		{"CRLF, bare old", "a\r\nb\r\nc\r\n", `"old":"a\nb","new":"x\ny"`, "x\r\ny\r\nc\r\n"},
		{"CRLF, exact old", "a\r\nb\r\n", `"old":"a\r\n","new":"x\r\ny\n"`, "x\r\ny\r\nb\r\n"},
		{"CRLF, old starts at a line end", "a\r\nb\r\n", `"old":"\nb","new":"\nx"`, "a\r\nx\r\n"},
		{"CRLF, old ends inside a line end", "a\r\nb\r\n", `"old":"a\r","new":"x\r"`, "x\r\nb\r\n"},
		{"CRLF, last line", "a\r\nb", `"old":"b","new":"b\nc"`, "a\r\nb\r\nc"},
		{"CRLF, a line", "a\r\nb\r\n", `"start_line":1,"new":"x"`, "x\r\nb\r\n"},
		{"mixed ends", "a\r\nb\nc\r\n", `"start_line":2,"new":"x\ny"`, "a\r\nx\ny\nc\r\n"},
		{"BOM", "\ufeffa\nb\n", `"start_line":1,"new":"x"`, "\ufeffx\nb\n"},
		{"BOM sent back", "\ufeffa\n", `"start_line":1,"new":"\ufeffx"`, "\ufeffx\n"},
		{"only a BOM", "\ufeff", `"start_line":1,"new":"x"`, "\ufeffx"},
		{"Latin-1 elsewhere", "caf\xe9\nb\n", `"old":"b","new":"x"`, "caf\xe9\nx\n"},
		{"Latin-1 as shown", "caf\xe9=1\n", `"old":"caf\\xe9=1","new":"caf\\xe9=2"`, "caf\xe9=2\n"},
		{"an escape in UTF-8", "a\n", `"old":"a","new":"\\xe9"`, "\\xe9\n"},
	} {
		name := tree(t, "f", c.before) + "/f"
		changeWith(t, editFile, name, c.edit)
		equal(t, c.name, stored(name), c.after)
	}
}

func TestEditRefusesWhatIsUnclear(t *testing.T) {
	root := tree(t, "f", "aaa\nb\nb\n", "utf16", "\xff\xfea\x00", "empty", "")
	for edit, code := range map[string]string{
		`"old":"b","new":"x"`: "ambiguous_match", `"old":"aa","new":"x"`: "ambiguous_match", `"old":"z","new":"x"`: "no_match",
		`"old":"","new":"x"`: "invalid_old", `"new":"x"`: "invalid_arguments", `"old":"aaa","start_line":1,"new":"x"`: "invalid_arguments",
		`"start_line":4,"new":"x"`: "line_not_found", `"start_line":3,"end_line":4,"new":"x"`: "line_not_found",
		`"old":"aaa"`: "missing_argument", `"old":"z","new":"x","if_match":"` + digest(nil) + `"`: "stale_hash",
		`"old":"aaa","new":"x","revert_after":0`: "invalid_revert_after", `"old":"aaa","new":"x","validate":[]`: "invalid_validate",
	} {
		refuse(t, code, editFile, root+"/f", edit)
	}
	refuse(t, "binary_file", editFile, root+"/utf16", `"old":"a","new":"b"`)
	refuse(t, "line_not_found", editFile, root+"/empty", `"start_line":1,"new":"b"`)
}

func TestEditLeavesSecretsAloneAndHidden(t *testing.T) {
	content := "PORT=80\nDB_PASSWORD=" + password + "\nURL=postgres://app:" + password + "x@db-1/shop\n" + privateKey(3) + "END=1\n"
	name := tree(t, "env", content) + "/env"
	shown := *readWith(t, name, "").Content
	lines := strings.Split(shown, "\n")
	placeholder := strings.TrimPrefix(lines[1], "DB_PASSWORD=")

	refuse(t, "no_match", editFile, name, `"old":%s,"new":"x"`, password[:4])
	refuse(t, "splits_secret", editFile, name, `"old":"DB_PASSWORD=[red","new":"x"`)
	refuse(t, "holds_placeholder", editFile, name, `"old":"80","new":%s`, placeholder)
	refuse(t, "would_reveal_secret", editFile, name, `"old":"DB_PASSWORD","new":"X","dry_run":true`)
	refuse(t, "would_reveal_secret", editFile, name, `"start_line":2,"new":%s`, "X="+placeholder)
	refuse(t, "would_reveal_secret", editFile, name, `"start_line":4,"new":""`)

	edit := strings.NewReplacer("PORT=80", "PORT=81", "db-1", "db-2", "END=1", "END=2")
	got := changeWith(t, editFile, name, `"start_line":1,"end_line":%s,"new":%s`, len(lines)-1, edit.Replace(shown))
	equal(t, "stored", stored(name), edit.Replace(content))
	gone := changeWith(t, writeFile, name, `"content":""`)
	if diffs := got.Diff + gone.Diff; strings.Contains(diffs, password) || strings.Contains(diffs, "SECRET") || !strings.Contains(got.Diff, " "+lines[1]) {
		t.Errorf("diffs:\n%s", diffs)
	}
}

func TestEditsSentSideBySideAllTakeEffect(t *testing.T) {
	name := tree(t, "f", numbered(10, 29)) + "/f"
	var wg sync.WaitGroup
	for i := 10; i < 30; i++ {
		wg.Go(func() {
			if _, err := tooltest.Try[writeResult](t, tooltest.NewCall(t), editFile, args(`"path":%s,"old":"line %s","new":"done"`, name, i)); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	equal(t, "stored", stored(name), strings.Repeat("done\n", 20))
}

func TestDiffIsWhatPatchApplies(t *testing.T) {
	name := tree(t) + "/f"
	line := rapid.SampledFrom([]string{"a\n", "a\n", "b\n", "\n", "@@ -1 +1 @@\n", "c"})
	rapid.Check(t, func(t *rapid.T) {
		lines := rapid.SliceOfN(line, 0, 30).Draw(t, "before")
		from := rapid.IntRange(0, len(lines)).Draw(t, "from")
		to := rapid.IntRange(from, len(lines)).Draw(t, "to")
		before := strings.Join(lines, "")
		after := strings.Join(slices.Concat(lines[:from], rapid.SliceOfN(line, 0, 3).Draw(t, "new"), lines[to:]), "")
		text, _ := diff(nil, "f", []byte(before), []byte(after))
		check(os.WriteFile(name, []byte(before), 0o600))
		patch := exec.Command("patch", "--force", "--fuzz=0", name)
		patch.Stdin = strings.NewReader(text)
		if out, err := patch.CombinedOutput(); err != nil || strings.Contains(string(out), "offset") || stored(name) != after {
			t.Fatalf("%v: %s\n%s", err, out, text)
		}
	})
}

func TestModesAgreeWithChmod(t *testing.T) {
	root := tree(t, "file", "", "dir/", "")
	spec := rapid.StringMatching(`0?[0-7]{3,4}|[ugoa]{0,2}([-+=]([ugo]|[rwxXst]{0,3})){1,2}(,[ugoa][-+=][rwx]{1,2})?`)
	rapid.Check(t, func(t *rapid.T) {
		var m modeChange
		check(m.UnmarshalText([]byte(spec.Draw(t, "mode"))))
		isDir, mode := rapid.Bool().Draw(t, "directory"), rapid.Uint16Max(permissionBits).Draw(t, "before")
		name := root + map[bool]string{false: "/file", true: "/dir"}[isDir]
		check(unix.Chmod(name, uint32(mode)))
		_ = exec.Command("sh", "-c", `umask 022; exec chmod -- "$0" "$1"`, string(m), name).Run() // it complains where the umask had a say
		if got := octal(m.apply(mode, isDir)); got != modeOf(name) {
			t.Fatalf("got %s, chmod gives %s", got, modeOf(name))
		}
	})
	check(os.Chmod(root+"/dir", 0o700))
	for _, bad := range []string{"", "8", "64", "rw", "u+z", "u+x,", "--help"} {
		equal(t, bad+" is refused", new(modeChange).UnmarshalText([]byte(bad)) != nil, true)
	}
}
