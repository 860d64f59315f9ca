package packages

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

func listOf(root string) *tool.Tool {
	return tool.Define(tool.Spec[listArgs, List]{Name: "list_packages", Effect: tool.Read, Sort: "name",
		Run: func(ctx context.Context, call *tool.Call, args listArgs) (List, error) {
			return list(ctx, root, call, args.Name)
		},
	})
}

func expect(t *testing.T, root, args string, want ...Package) List {
	t.Helper()
	got := tooltest.Run[List](t, tooltest.NewCall(t), listOf(root), args)
	if fmt.Sprint(got.Packages) != fmt.Sprint(want) {
		t.Errorf("%s:\n got %v\nwant %v\nnotes %q", args, got.Packages, want, got.Notes)
	}
	return got
}

const dpkgStatus = `Package: libc6
Status: install ok installed
Architecture: i386
Version: 2.36-9
Description: a library
 Package: not-one
 .
 Version: 0

Package: libc6
Status: hold ok installed
Architecture: amd64
Version: 2.36-9

Package: removed
Status: deinstall ok config-files
Architecture: all
Version: 1

Package: g++
Status: install ok installed
Architecture: amd64
Version: 4:12.2.0-3
`

func TestDpkg(t *testing.T) {
	compiler, held, foreign := Package{"g++", "4:12.2.0-3", "amd64", "", false}, Package{"libc6", "2.36-9", "amd64", "", true}, Package{"libc6", "2.36-9", "i386", "", false}
	for _, text := range []string{dpkgStatus, "\ufeff" + strings.ReplaceAll(dpkgStatus, "\n", "\r\n"), strings.ReplaceAll(dpkgStatus, "\nVersion:", "\nversion:")} {
		expect(t, tooltest.Tree(t, map[string]string{"var/lib/dpkg/status": text}), "", compiler, held, foreign)
	}
	root := tooltest.Tree(t, map[string]string{"var/lib/dpkg/status": dpkgStatus})
	expect(t, root, `{"name":"lib*"}`, held, foreign)
	expect(t, root, `{"name":"g++"}`, compiler)
	expect(t, root, `{"name":"libc"}`)
	tooltest.Fail(t, tooltest.NewCall(t), listOf(root), `{"name":"lib["}`, "invalid_name")
}

func TestInterruptedDpkgIsShownAsItStands(t *testing.T) {
	record := "Package: g++\nStatus: install ok %s\nArchitecture: amd64\nVersion: 5\n"
	root := tooltest.Tree(t, map[string]string{
		"var/lib/dpkg/status":        dpkgStatus,
		"var/lib/dpkg/updates/0000":  fmt.Sprintf(record, "unpacked"),
		"var/lib/dpkg/updates/0001":  fmt.Sprintf(record, "half-configured"),
		"var/lib/dpkg/updates/tmp.i": fmt.Sprintf(record, "installed"),
	})
	expect(t, root, `{"name":"g++"}`, Package{"g++", "5", "amd64", "half-configured", false})
}

func TestAPK(t *testing.T) {
	const installed = "C:Q1abc=\nP:musl\nV:1.2.5-r0\nA:x86_64\np:so:libc.musl-x86_64.so.1=1\nF:lib\nR:ld-musl-x86_64.so.1\na:0:0:755\n\n" +
		"C:Q1def=\nP:busybox\nV:1.36.1-r29\nA:x86_64\nT:P: is no field here\n\n"
	for _, place := range []string{"lib/apk/db/installed", "usr/lib/apk/db/installed"} {
		expect(t, tooltest.Tree(t, map[string]string{place: installed}), "",
			Package{Name: "busybox", Version: "1.36.1-r29", Arch: "x86_64"}, Package{Name: "musl", Version: "1.2.5-r0", Arch: "x86_64"})
	}
}

func TestNoDatabaseIsNotAnEmptyList(t *testing.T) {
	root := tooltest.Tree(t, map[string]string{"var/lib/rpm/.keep": ""})
	tooltest.Fail(t, tooltest.NewCall(t), listOf(root), "", "no_package_database")
	if entries, _ := os.ReadDir(filepath.Join(root, "var/lib/rpm")); len(entries) != 1 {
		t.Errorf("reading made %v", entries)
	}
}
