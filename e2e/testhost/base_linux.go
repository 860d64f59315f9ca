package testhost

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	cacheDir = "/var/cache/fleetmcp-testhost"
	packages = "busybox-static,cron,dbus,dbus-user-session,docker.io,e2fsprogs,findutils,iproute2,libpam-systemd,nftables," +
		"openssh-client,openssh-server,pciutils,procps,sudo,systemd,systemd-journal-remote,systemd-sysv,tzdata,util-linux"
)

// base returns the root file system that all hosts share, building it if need be.
// It is mmdebstrap's output untouched, so the suite and the packages name it fully.
func base() (string, error) {
	suite, include := cmp.Or(os.Getenv("FLEET_TEST_SUITE"), "bookworm"), packages
	if suite != "bookworm" {
		include += ",docker-cli,docker-buildx" // split from docker.io in Debian 13
	}
	sum := sha256.Sum256([]byte(include))
	dir := filepath.Join(cacheDir, fmt.Sprintf("%s-%x", suite, sum[:4]))

	held, err := lock(dir+".lock", syscall.LOCK_EX)
	if err != nil {
		return "", err
	}
	defer held.Close()
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}

	mirror, err := aptMirror()
	if err != nil {
		return "", err
	}
	partial := dir + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	// mmdebstrap takes a third of debootstrap's time. In namespaces of its own, it can leave no mount or daemon behind.
	build := exec.Command("unshare", "--mount", "--pid", "--kill-child", "--mount-proc",
		"mmdebstrap", "--variant=apt", "--include="+include,
		"--dpkgopt=path-exclude=/usr/share/doc/*", "--dpkgopt=path-exclude=/usr/share/man/*", "--dpkgopt=path-exclude=/usr/share/locale/*",
		suite, partial, mirror)
	build.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := onThread(func() error { _, err := output(build); return err }); err != nil {
		return "", fmt.Errorf("building the base image: %w", err)
	}
	return dir, os.Rename(partial, dir)
}

// aptMirror returns the Debian archive that this machine's apt uses.
func aptMirror() (string, error) {
	out, err := output(exec.Command("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"))
	if err != nil {
		return "", err
	}
	mirror, _, _ := strings.Cut(out, "\n")
	if mirror == "" {
		return "", errors.New("apt knows no Debian mirror: add one to its sources and run apt-get update")
	}
	return mirror, nil
}

// lock takes a file lock that lasts until the file is closed or the process dies.
func lock(path string, how int) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), how); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// output runs cmd and returns its standard output without the last newline.
// An error includes everything that it printed.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if err != nil {
		err = fmt.Errorf("%w\n%s%s", err, &stdout, &stderr)
	}
	return strings.TrimSuffix(stdout.String(), "\n"), err
}
