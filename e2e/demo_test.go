package e2e

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/demo"
)

func TestDemoServesAndLeavesNothingRunning(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "a demo")
	harness.Must(t, os.Mkdir(dir, 0o700)) // as mktemp makes it, closed to the workers
	grants := filepath.Join(t.TempDir(), "grants.toml")
	harness.Must(t, os.WriteFile(grants, []byte("\ufeff[grants.web]\r\nhosts = 'role=web'\r\ntools = ['@read', 'run_command']\r\ncommands = [['true']]\r\n"), 0o600))
	var output bytes.Buffer
	demo := exec.CommandContext(t.Context(), harness.Program("fleetctl"), "demo", "--dir", dir, "--grants", grants)
	demo.Stdout, demo.Stderr = &output, &output
	harness.Must(t, demo.Start())
	harness.Eventually(t, "env is written", func() bool { _, err := os.Stat(filepath.Join(dir, "env")); return err == nil })

	ping := harness.Succeeds(t, exec.Command("sh", "-ec", `. "$1/env"; exec "$2" ping`, "-", dir, harness.Program("fleetctl")))
	if !strings.Contains(ping, "node-[1-2]: ok") {
		t.Errorf("ping: %s", ping)
	}
	harness.Refuses(t, exec.Command("sh", "-ec", `. "$1/env"; exec "$2" get file "$1/env" -H node-1`, "-", dir, harness.Program("fleetctl")), "protected_path")
	harness.Succeeds(t, exec.Command("sh", "-ec", `. "$1/env"; exec "$2" exec -H node-1 --background -- true`, "-", dir, harness.Program("fleetctl")))
	harness.Refuses(t, exec.Command(harness.Program("fleetctl"), "demo", "--dir", dir), "still runs")

	pids, _ := filepath.Glob(filepath.Join(dir, "*", "pid"))
	harness.Must(t, demo.Process.Signal(os.Interrupt))
	if err := demo.Wait(); err != nil || len(pids) != 4 {
		t.Fatalf("%v, with %d daemons:\n%s", err, len(pids), &output)
	}
	for _, file := range pids {
		text, _ := os.ReadFile(file)
		if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err != nil || syscall.Kill(pid, 0) == nil {
			t.Errorf("%s: the process is still there (%v)", file, err)
		}
	}
}

func TestDemoDeletesNothingOfAnothers(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	mine := filepath.Join(dir, "id_ed25519")
	harness.Must(t, os.WriteFile(mine, []byte("mine"), 0o600))
	harness.Refuses(t, exec.Command(harness.Program("fleetctl"), "demo", "--dir", dir), "is not from a demo")
	if text, _ := os.ReadFile(mine); string(text) != "mine" {
		t.Errorf("the file now holds %q", text)
	}

	// Nor what has since been put beside an earlier demo.
	dir = t.TempDir()
	notes := filepath.Join(dir, "node-1.notes")
	for range 2 {
		fleet, err := demo.Start(t.Context(), demo.Options{Gateway: harness.Program("fleet-gateway"), Dir: dir})
		harness.Must(t, err)
		fleet.Stop()
		file, err := os.OpenFile(notes, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
		harness.Must(t, err)
		_, err = file.WriteString("x")
		harness.Must(t, errors.Join(err, file.Close()))
	}
	if text, _ := os.ReadFile(notes); string(text) != "xx" {
		t.Errorf("the notes now hold %q", text)
	}
}
