//go:build linux

// Package harness drives the real programs for tests and benchmarks: it builds
// them, runs a fleet on loopback, and calls tools.
package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// binVariable names the folder of the programs. If it is set beforehand, they are not built.
const binVariable = "FLEET_TEST_BIN"

// Main builds the programs, runs a package's tests, and returns the exit code.
func Main(m *testing.M) int {
	if os.Getenv(binVariable) == "" {
		dir, err := build()
		defer os.RemoveAll(dir)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		os.Setenv(binVariable, dir)
	}
	return m.Run()
}

func build() (dir string, err error) {
	if dir, err = os.MkdirTemp("", "fleetmcp-bin-"); err != nil {
		return "", err
	}
	cmd := exec.Command("go", "build", "-ldflags", "-s -w", "-o", dir, "fleetmcp/cmd/...")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return dir, fmt.Errorf("building the programs: %w\n%s", err, output)
	}
	return dir, os.Chmod(dir, 0o755)
}

// Program returns the path of fleetctl, fleet-gateway or fleet-node.
func Program(name string) string { return filepath.Join(os.Getenv(binVariable), name) }

// TempDir returns a folder that workers of every account can use, as they cannot testing's own.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "fleetmcp-test-")
	Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	Must(t, os.Chmod(dir, 0o777))
	return dir
}
