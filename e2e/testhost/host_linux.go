package testhost

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

// A Host is a running Debian system.
type Host struct {
	Name string
	Addr string // its IPv4 address, on eth0

	lan  *LAN
	dir  string
	net  netns
	boot atomic.Pointer[boot]
}

// enter moves itself into a cgroup of the host, as systemd expects of its clients, and then into the host's namespaces.
// The cgroup goes with the host, so the script never enters a process that has since got the same PID.
const enter = `[ -d "$1" ] || { echo the host is off >&2; exit 255; }
[ -d "$1/exec" ] || mkdir -p "$1/exec"
echo $$ >"$1/exec/cgroup.procs"
shift
exec nsenter --mount --uts --ipc --net --pid --cgroup --root --wd --target "$@"`

// Command returns a command that runs a program of the host as root.
func (h *Host) Command(name string, args ...string) *exec.Cmd {
	b := h.boot.Load()
	cmd := exec.Command("sh", append([]string{"-ec", enter, "enter", b.cgroup, strconv.Itoa(b.pid), "--", name}, args...)...)
	cmd.Env = []string{searchPath, "HOME=/root", "LANG=C.UTF-8"}
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// Try runs a script with bash -e as root, with args as $1 and so on. It returns
// the standard output without its last newline, also when the script fails.
func (h *Host) Try(script string, args ...string) (string, error) {
	out, err := output(h.Command("bash", append([]string{"-ec", script, "bash"}, args...)...))
	if err != nil {
		err = fmt.Errorf("%s: %s: %w", h.Name, script, err)
	}
	return out, err
}

// Run is Try for a script that must succeed.
func (h *Host) Run(t testing.TB, script string, args ...string) string {
	t.Helper()
	out, err := h.Try(script, args...)
	check(t, err)
	return out
}

// Await runs a script again and again until it succeeds, for up to 90 seconds.
func (h *Host) Await(t testing.TB, script string, args ...string) (out string) {
	t.Helper()
	check(t, retry(func() (err error) {
		out, err = h.Try(script, args...)
		return err
	}))
	return out
}

// WriteFile writes a file of the host as root, and makes its missing parents.
func (h *Host) WriteFile(t testing.TB, name, content string, mode fs.FileMode) {
	t.Helper()
	root := h.root(t)
	defer root.Close()
	check(t, root.MkdirAll("."+path.Dir(name), 0o755))
	check(t, root.WriteFile("."+name, []byte(content), mode))
	check(t, root.Chmod("."+name, mode))
}

// ReadFile returns the exact content of a file of the host.
func (h *Host) ReadFile(t testing.TB, name string) string {
	t.Helper()
	root := h.root(t)
	defer root.Close()
	content, err := root.ReadFile("." + name)
	check(t, err)
	return string(content)
}

// Install copies one of this machine's programs to name on the host.
func (h *Host) Install(t testing.TB, program, name string) {
	t.Helper()
	content, err := os.ReadFile(program)
	check(t, err)
	h.WriteFile(t, name, string(content), 0o755)
}

// MainPID returns the ID by which this machine knows the main process of one of the host's system services.
func (h *Host) MainPID(t testing.TB, service string) int {
	t.Helper()
	inside, group := h.Run(t, `systemctl show -P MainPID "$1"`, service), h.Run(t, `systemctl show -P ControlGroup "$1"`, service)
	members, err := os.ReadFile(h.boot.Load().cgroup + group + "/cgroup.procs")
	check(t, err)
	for member := range strings.FieldsSeq(string(members)) {
		status, _ := os.ReadFile("/proc/" + member + "/status") // another member may have ended
		if strings.Contains(string(status), "\nNSpid:\t"+member+"\t"+inside+"\n") {
			pid, err := strconv.Atoi(member)
			check(t, err)
			return pid
		}
	}
	t.Fatalf("%s does not run on %s", service, h.Name)
	return 0
}

// root opens the host's file system such that no link leads to the machine's.
func (h *Host) root(t testing.TB) *os.Root {
	t.Helper()
	b := h.boot.Load()
	select {
	case <-b.ended:
		t.Fatalf("%s is off", h.Name)
	default:
	}
	root, err := os.OpenRoot(fmt.Sprintf("/proc/%d/root", b.pid))
	check(t, err)
	return root
}

// SSH logs in to the host's OpenSSH as root. The connection is kept until t ends.
func (h *Host) SSH(t testing.TB) *ssh.Client {
	t.Helper()
	_, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	signer, err := ssh.NewSignerFromKey(private)
	check(t, err)
	h.Run(t, `mkdir -p /root/.ssh; echo "$1" >>/root/.ssh/authorized_keys`, string(ssh.MarshalAuthorizedKey(signer.PublicKey())))
	hostKey, _, _, _, err := ssh.ParseAuthorizedKey([]byte(h.ReadFile(t, "/etc/ssh/ssh_host_ed25519_key.pub")))
	check(t, err)

	address := net.JoinHostPort(h.Addr, "22")
	conn, err := h.lan.Dial(t.Context(), "tcp", address)
	check(t, err)
	t.Cleanup(func() {
		if err := conn.Close(); !errors.Is(err, net.ErrClosed) {
			check(t, err)
		}
	})
	c, channels, requests, err := ssh.NewClientConn(conn, address, &ssh.ClientConfig{
		User: "root", Auth: []ssh.AuthMethod{ssh.PublicKeys(signer)}, HostKeyCallback: ssh.FixedHostKey(hostKey),
	})
	check(t, err)
	return ssh.NewClient(c, channels, requests)
}
