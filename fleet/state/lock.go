package state

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
)

// PIDFile is the file in a state folder that its daemon holds locked.
const PIDFile = "pid"

// Claim makes this process the one daemon of a state folder, until it ends or closes the claim.
func Claim(dir string) (io.Closer, error) {
	path := filepath.Join(dir, PIDFile)
	lock := flock.New(path, flock.SetPermissions(0o644))
	if locked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		pid, _ := Holder(dir)
		return nil, fmt.Errorf("process %d already serves from %s", pid, dir)
	}
	// The pid only helps people, so a full disk does not keep the daemon from starting.
	_ = os.WriteFile(path, fmt.Appendln(nil, os.Getpid()), 0o644)
	return lock, nil
}

// Holder returns the daemon that has claimed a state folder, if one runs.
func Holder(dir string) (pid int, running bool) {
	path := filepath.Join(dir, PIDFile)
	lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	if free, err := lock.TryRLock(); free || err != nil {
		return 0, false
	}
	text, _ := os.ReadFile(path)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	return pid, err == nil && pid > 0
}
