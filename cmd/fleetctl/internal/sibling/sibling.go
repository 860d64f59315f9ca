// Package sibling finds the daemons that were installed with fleetctl.
package sibling

import (
	"os"
	"os/exec"
	"path/filepath"
)

// Find returns the path of a program: beside this one, else on the PATH.
func Find(name string) (string, error) {
	if self, err := os.Executable(); err == nil {
		if beside, err := exec.LookPath(filepath.Join(filepath.Dir(self), name)); err == nil {
			return beside, nil
		}
	}
	return exec.LookPath(name)
}
