package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"

	"fleetmcp/e2e/harness"
)

type doctorFinding struct {
	Status string `json:"status"`
	Check  string `json:"check"`
	Text   string `json:"text"`
	Mend   string `json:"mend"`
}

// doctor returns the findings that are not ok.
func doctor(t *testing.T, f *harness.Fleet, args ...string) []doctorFinding {
	t.Helper()
	out := harness.Run(t, f.Fleetctl(t, append([]string{"doctor", "-o", "json", "--config-dir", f.Gateway.Dir}, args...)...))
	var report struct {
		Findings []doctorFinding `json:"findings"`
	}
	if err := json.Unmarshal([]byte(out.Stdout), &report); err != nil {
		t.Fatalf("%v: %+v", err, out)
	}
	if failed := strings.Contains(out.Stdout, `"status": "failed"`); failed != (out.Code == 1) {
		t.Errorf("exit code %d:\n%s", out.Code, out.Stdout)
	}
	return slices.DeleteFunc(report.Findings, func(f doctorFinding) bool { return f.Status == "ok" })
}

// doctorFinds wants one finding alone, which says each of the words.
func doctorFinds(t *testing.T, findings []doctorFinding, words ...string) doctorFinding {
	t.Helper()
	if len(findings) != 1 || findings[0].Mend == "" {
		t.Fatalf("want one finding with %q and its mend, got %+v", words, findings)
	}
	f := findings[0]
	for _, word := range words {
		if !strings.Contains(f.Status+" "+f.Check+": "+f.Text+"\n"+f.Mend, word) {
			t.Errorf("want %q in %+v", word, f)
		}
	}
	return f
}

func TestDoctorChecksFiles(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1})
	text := harness.Succeeds(t, f.Fleetctl(t, "doctor", "--config-dir", f.Gateway.Dir))
	for _, check := range []string{"config", "keys", "permissions", "daemon", "login", "hosts", "versions", "clocks"} {
		if !strings.Contains(text, "ok       "+check) {
			t.Errorf("%s is not ok:\n%s", check, text)
		}
	}
	harness.Refuses(t, f.Fleetctl(t, "doctor", "--config-dir", t.TempDir()), "no gateway or node is set up")

	ca := filepath.Join(f.Gateway.StateDir(), "ca_key")
	for path, mode := range map[string]os.FileMode{ca: 0o644, f.Identity: 0o640, filepath.Join(f.Gateway.Dir, "policy.toml"): 0o666} {
		harness.Must(t, os.Chmod(path, mode))
		found := doctorFinds(t, doctor(t, f), "failed permissions", path)
		harness.Succeeds(t, exec.Command("sh", "-c", found.Mend))
	}

	for _, c := range []struct {
		file, more string
		want       []string
	}{
		{"gateway.toml", "\nlistn = 1\n", []string{"failed config", "gateway.toml:", "listen"}},
		{"hosts.toml", "\n[hosts.a]\nvia = 'telnet'\n", []string{"failed config", "hosts.toml", "telnet"}},
		{"hosts.toml", "\n[hosts.a]\nvia = 'sshd'\nidentity_file = 'lost'\n", []string{"failed keys", "lost"}},
		{"policy.toml", "\n[grants.idle]\nhosts = 'all'\ntools = ['@read']\n", []string{"warning config", "grants.idle", "policy edit"}},
		{"state/gateway/ca_key", "", []string{"failed keys", "ca_key", "backup"}},
	} {
		var old string
		harness.Edit(t, f.Gateway, c.file, func(text string) string {
			if old = text; c.more == "" {
				return text[:100]
			}
			return text + c.more
		})
		doctorFinds(t, doctor(t, f), c.want...)
		harness.Edit(t, f.Gateway, c.file, func(string) string { return old })
	}
	if left := doctor(t, f); len(left) > 0 {
		t.Errorf("after all was mended: %+v", left)
	}
}

func TestDoctorChecksTheWayToHosts(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 3, Grants: []string{"all"}, Policy: `
[grants.all]
hosts = "all"
tools = ["@read"]
[grants.files]
hosts = "node-1"
tools = ["read_file"]
[users.reader]
keys = [{{key "reader"}}]
grants = ["files"]`})
	doctorFinds(t, doctor(t, f, "-i", f.Key(t, "stranger")), "failed login", "fleet-gateway user add")
	doctorFinds(t, doctor(t, f, "--known-hosts", os.DevNull), "failed login", "add this line")
	doctorFinds(t, doctor(t, f, "-i", f.Key(t, "reader")), "skipped hosts", "get_system")

	f.Nodes[1].Stop(syscall.SIGKILL)
	f.Nodes[2].Stop(syscall.SIGKILL)
	doctorFinds(t, doctor(t, f), "failed hosts: node-[2-3], as on node-2", "systemctl status fleet-node")

	for _, name := range []string{"node-2", "node-3"} {
		harness.Succeeds(t, f.Fleetctl(t, "remove", name))
	}
	otherKey, err := os.ReadFile(f.Identity + ".pub")
	harness.Must(t, err)
	harness.Edit(t, f.Gateway, "hosts.toml", func(text string) string {
		return text + "[hosts.impostor]\naddress = '" + f.Nodes[0].Address + "'\nhost_key = '" + strings.TrimSpace(string(otherKey)) + "'\n"
	})
	harness.Succeeds(t, f.Fleetctl(t, "reload", "config"))
	doctorFinds(t, doctor(t, f), "failed hosts: impostor", "its key is not the known one")

	f.Gateway.Stop(syscall.SIGTERM)
	if found := doctor(t, f); len(found) != 2 || found[0].Check != "daemon" || found[1].Check != "login" {
		t.Errorf("with the gateway stopped: %+v", found)
	}
}
