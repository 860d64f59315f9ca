//go:build hosts

package packages

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"fleetmcp/tools/tool/tooltest"
)

func TestRPM(t *testing.T) {
	const spec = "Name: demo\nVersion: 1.2\nRelease: 3.el9\nSummary: s\nLicense: MIT\nBuildArch: noarch\n%description\n%files\n" +
		"%package libs\nEpoch: 2\nSummary: s\n%description libs\n%files libs\n"
	root := tooltest.Tree(t, map[string]string{"demo.spec": spec})
	db := filepath.Join(root, "var/lib/rpm")
	build := exec.Command("sh", "-ec", `rpmbuild --dbpath "$PWD/scratch" --define "_topdir $PWD/build" --define "_tmppath $PWD" -bb demo.spec
		rpm --dbpath "$0" --install --justdb --nodeps build/RPMS/noarch/*.rpm`, db)
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("this test needs the package rpm: %v\n%s", err, out)
	}
	expect(t, root, "", Package{Name: "demo", Version: "1.2-3.el9", Arch: "noarch"}, Package{Name: "demo-libs", Version: "2:1.2-3.el9", Arch: "noarch"})

	damaged := map[string]string{"var/lib/rpm/rpmdb.sqlite": strings.Repeat("damaged ", 1000)}
	tooltest.Fail(t, tooltest.NewCall(t), listOf(tooltest.Tree(t, damaged)), "", "package_database_unreadable")
	damaged["var/lib/dpkg/status"] = dpkgStatus
	if got := expect(t, tooltest.Tree(t, damaged), `{"name":"demo"}`); len(got.Notes) != 1 {
		t.Errorf("the damaged database is not mentioned: %q", got.Notes)
	}
}
