package files

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"

	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

const password = "Tr0ub4dor-and-3-horses"

// args formats JSON arguments; each %s is a value, encoded as a client would.
func args(format string, values ...any) string {
	encoded := make([]any, len(values))
	for i, v := range values {
		encoded[i] = must(json.Marshal(v))
	}
	return "{" + fmt.Sprintf(format, encoded...) + "}"
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// tree makes a temporary folder from pairs of name and content. A name that ends
// in "/" is a folder, and content that starts with "-> " makes a link.
func tree(t testing.TB, pairs ...string) string {
	root := must(filepath.EvalSymlinks(t.TempDir()))
	for i := 0; i < len(pairs); i += 2 {
		name, content := root+"/"+pairs[i], pairs[i+1]
		check(os.MkdirAll(filepath.Dir(name), 0o755))
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			check(os.Symlink(target, name))
		} else if !strings.HasSuffix(name, "/") {
			check(os.WriteFile(name, []byte(content), 0o644))
		}
	}
	return root
}

func stored(name string) string { return string(must(os.ReadFile(name))) }

func granted(t testing.TB, paths ...string) *tool.Call {
	return tooltest.NewCall(t, tool.Limit{Source: "the grant", Paths: paths})
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.300q, want %.300q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// numbered returns the lines "line first" to "line last".
func numbered(first, last int) string {
	var b strings.Builder
	for i := first; i <= last; i++ {
		fmt.Fprintf(&b, "line %d\n", i)
	}
	return b.String()
}

// privateKey returns a made-up PEM block, each line of whose body holds "SECRET".
func privateKey(lines int) string {
	return "-----BEGIN PRIVATE KEY-----\n" + strings.Repeat(strings.Repeat("aB3SECRETx7Qp0Zk", 4)+"\n", lines) + "-----END PRIVATE KEY-----\n"
}

func modeOf(name string) string {
	var st unix.Stat_t
	check(unix.Lstat(name, &st))
	return octal(uint16(st.Mode))
}

// snapshot describes a tree: names, types, modes, owners, an attribute, links and contents.
func snapshot(root string) string {
	var b strings.Builder
	_ = filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		var st unix.Stat_t
		check(unix.Lstat(name, &st))
		origin, _ := sized(func(buf []byte) (int, error) { return unix.Lgetxattr(name, "user.origin", buf) })
		content, _ := os.Readlink(name)
		if entry.Type().IsRegular() {
			content = stored(name)
		}
		fmt.Fprintf(&b, "%q %o %d:%d %s %s\n", name[len(root):], st.Mode, st.Uid, st.Gid, origin, content)
		return nil
	})
	return b.String()
}
