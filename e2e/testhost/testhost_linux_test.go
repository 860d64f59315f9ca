//go:build hosts

package testhost

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestHostsBootTalkRebootAndVanish(t *testing.T) {
	var space *workspace
	t.Run("life", func(t *testing.T) {
		lan := NewLAN(t)
		space = lan.space
		a, b := lan.Boot(t, "a"), lan.Boot(t, "b")
		if got := a.Run(t, "hostname; systemctl is-system-running || systemctl --failed"); got != "a\nrunning" {
			t.Errorf("a says %q", got)
		}
		a.Run(t, `busybox ping -c1 "$1"`, b.Addr)
		check(t, lan.Command("bash", "-c", ": </dev/tcp/"+b.Addr+"/22").Run())

		session, err := b.SSH(t).NewSession()
		check(t, err)
		if out, err := session.Output("hostname"); string(out) != "b\n" {
			t.Errorf("over SSH: %q, %v", out, err)
		}

		a.WriteFile(t, "/srv/new/file", "kept", 0o600)
		a.Reboot(t)
		if got := a.ReadFile(t, "/srv/new/file") + a.Run(t, "journalctl -q --list-boots | grep -c UTC"); got != "kept2" {
			t.Errorf("file and number of boots: %q", got)
		}
		b.PowerOff(t)
		if _, err := b.Try("true"); err == nil {
			t.Error("a host that is off ran a command")
		}
	})
	wantGone(t, space.dir, space.cgroup)
}

func TestKilledRunIsSweptAndLiveRunIsNot(t *testing.T) {
	if os.Getenv("FLEET_TEST_VICTIM") != "" {
		lan := NewLAN(t)
		lan.Boot(t, "victim")
		fmt.Println(lan.space.dir, lan.space.cgroup)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	live := NewLAN(t).Boot(t, "live")
	victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), "FLEET_TEST_VICTIM=1")
	_, err := victim.StdinPipe()
	check(t, err)
	stdout, err := victim.StdoutPipe()
	check(t, err)
	check(t, victim.Start())
	left, err := bufio.NewReader(stdout).ReadString('\n')
	check(t, err)
	if !strings.HasPrefix(left, runsDir) {
		t.Fatalf("the victim says %q", left)
	}
	check(t, victim.Process.Kill())
	_ = victim.Wait()

	NewLAN(t)
	wantGone(t, strings.Fields(left)...)
	live.Run(t, "systemctl is-active cron")
}

func wantGone(t *testing.T, paths ...string) {
	t.Helper()
	for _, path := range paths {
		if _, err := os.Lstat(path); err == nil {
			t.Errorf("%s remains", path)
		}
	}
}
