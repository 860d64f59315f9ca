package testhost

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const runsDir = cacheDir + "/runs"

// A workspace is all that a LAN could leave behind: a folder and a cgroup.
// Its process holds the folder's lock file, which tells a live run from a killed one.
type workspace struct {
	dir, cgroup string
	alive       *os.File
}

// newWorkspace removes the workspaces of killed runs and makes a new one.
func newWorkspace() (*workspace, error) {
	// While this is held, no folder exists that its owner has yet to lock.
	all, err := lock(runsDir+"/lock", syscall.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer all.Close()
	if err := sweep(); err != nil {
		return nil, fmt.Errorf("removing what a killed run left: %w", err)
	}

	parent, err := ownCgroup()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(runsDir, "fleetmcp-lan-")
	if err != nil {
		return nil, err
	}
	w := &workspace{dir: dir, cgroup: filepath.Join(parent, filepath.Base(dir))}
	if w.alive, err = lock(dir+"/alive", syscall.LOCK_EX); err != nil {
		return nil, err
	}
	if err := os.Symlink(w.cgroup, dir+"/cgroup"); err != nil {
		return nil, err
	}
	return w, os.Mkdir(w.cgroup, 0o755)
}

func sweep() error {
	dirs, err := filepath.Glob(runsDir + "/fleetmcp-lan-*")
	for _, dir := range dirs {
		alive, lockErr := os.Open(dir + "/alive")
		if lockErr != nil {
			continue // its owner is removing it
		}
		if syscall.Flock(int(alive.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
			err = errors.Join(err, alive.Close())
			continue
		}
		cgroup, _ := os.Readlink(dir + "/cgroup") // empty if the run died before it had one
		err = errors.Join(err, (&workspace{dir, cgroup, alive}).remove())
	}
	return err
}

func (w *workspace) remove() error {
	defer w.alive.Close()
	if w.cgroup != "" {
		if err := removeCgroup(w.cgroup); err != nil {
			return err
		}
	}
	// The lock file goes last, so that a run killed here is still swept.
	return errors.Join(os.RemoveAll(w.dir+"/hosts"), os.RemoveAll(w.dir))
}

// ownCgroup returns the folder of this process's cgroup2 group.
func ownCgroup() (string, error) {
	mount, err := output(exec.Command("findmnt", "--first-only", "--noheadings", "--types", "cgroup2", "--output", "TARGET"))
	if err != nil {
		return "", fmt.Errorf("test hosts need a mounted cgroup2 hierarchy: %w", err)
	}
	groups, err := os.ReadFile("/proc/self/cgroup")
	_, group, _ := strings.Cut("\n"+string(groups), "\n0::")
	return filepath.Join(mount, strings.TrimSpace(group)), err
}

// removeCgroup kills every process in a cgroup and below it, and removes it.
func removeCgroup(dir string) error {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := os.WriteFile(dir+"/cgroup.kill", []byte("1"), 0); err != nil {
		return err
	}
	return retry(func() error {
		var groups []string
		err := filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.IsDir() {
				groups = append(groups, path)
			}
			return err
		})
		for _, group := range slices.Backward(groups) {
			err = errors.Join(err, syscall.Rmdir(group))
		}
		return err
	})
}

// retry calls f until it succeeds, and gives up with its last error after a time that even a loaded machine does not need.
func retry(f func() error) error {
	deadline := time.Now().Add(90 * time.Second)
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, 500*time.Millisecond) {
		if err := f(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}
