//go:build chaos

package chaos

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/planted"
	"fleetmcp/fleet/client"
	"fleetmcp/fleet/demo"
	"fleetmcp/sshauth/dial"
)

// loopback is a fleet of processes. All nodes see one machine, so a node's mark is its process id.
type loopback struct {
	*harness.Fleet
	numbers string
	names   sync.Map // of nodes, by every id that they have had
}

func TestOnLoopback(t *testing.T) {
	t.Parallel()
	policy := []byte(harness.Everything)
	for n := range clients {
		policy = fmt.Appendf(policy, "[users.client-%d]\nkeys = [{{key \"client-%[1]d\"}}]\ngrants = ['everything']\n", n)
	}
	dir := harness.TempDir(t)
	f := &loopback{Fleet: harness.Start(t, harness.Options{Nodes: 7, Policy: string(policy)}), numbers: filepath.Join(dir, "numbers")}
	harness.Must(t, os.WriteFile(f.numbers, []byte(numbers()), 0o644))
	var names []string
	for _, node := range f.Nodes {
		names = append(names, node.Name)
		f.names.Store(strconv.Itoa(node.PID()), node.Name)
	}

	far, babbler, flooder := f.Nodes[6], startLiar(t, "babbler"), startLiar(t, "flooder")
	proxy := harness.StartProxy(t, far.Address, 0)
	key, err := far.HostKey()
	harness.Must(t, err)
	harness.Edit(t, f.Gateway, "hosts.toml", func(string) string {
		return planted.Alias(far.Name, proxy.Address, key) + babbler.entry + flooder.entry
	})
	harness.Call[any](t, f.Client, "reload_config", nil)

	everyHost, ledger := slices.Concat(names, []string{babbler.name, flooder.name}), filepath.Join(dir, "ledger")
	s := &stage{
		calm: names[:2], victims: names[2:], liars: everyHost[len(names):], connect: f.connect(t),
		numbers: f.numbers, mark: "/proc/self/status", ledger: ledger, hostOf: f.hostOf,
		findMark: `read -r _ _ _ mark _ </proc/$PPID/stat; mark="PPid: $mark"`,
		readLedger: func(t *testing.T) string {
			text, err := os.ReadFile(ledger)
			harness.Must(t, err)
			return string(text)
		},
		openers: []*fault{{name: "the gateway is killed", hosts: everyHost, strike: f.kill(f.Gateway)}},
		faults: []*fault{
			{name: "the gateway is frozen", central: true, strike: freeze(func() []int { return []int{f.Gateway.PID()} })},
			{name: "a node is killed", hosts: names[2:3], strike: f.kill(f.Nodes[2])},
			{name: "a node is frozen", hosts: names[3:4], strike: freeze(func() []int { return []int{f.Nodes[3].PID()} })},
			{name: "workers are killed", hosts: names[4:5], strike: killWorkers(f.Nodes[4])},
			{name: "a worker is frozen", hosts: names[5:6], longest: 25 * time.Second, strike: freeze(func() []int { return harness.Children(f.Nodes[5].PID()) })},
			{name: "a link is half open", hosts: names[6:], strike: func(_ *testing.T, _ *rand.Rand, wait func()) {
				defer proxy.Break()()
				wait()
			}},
			babbler.tells("a node sends garbage", garbage),
			flooder.tells("a node sends endless frames", endlessFrames),
			{name: "clients never read", strike: f.neverRead},
			{name: "handshakes stall", strike: f.stallHandshakes},
		},
		gauges: slices.Concat(
			[]gauge{{name: "goroutines of the gateway", slack: 3, read: f.gatewayGoroutines}},
			processGauges("the gateway", func(*testing.T) []int { return []int{f.Gateway.PID()} }),
			processGauges("the nodes", func(*testing.T) (pids []int) {
				for _, node := range f.Nodes {
					pids = append(pids, node.PID())
				}
				return pids
			}),
		),
	}
	fresh := goroutinesAtExit(f.Nodes[0])
	f.start(t, f.Nodes[0])
	s.play(t)

	// A fresh node has yet to keep any for its next call, and those of gossip come and go.
	const slack = 6
	for _, node := range f.Nodes {
		if now := goroutinesAtExit(node); fresh == 0 || now == 0 || now > fresh+slack {
			t.Errorf("goroutines of %s: %d, where a fresh node has %d", node.Name, now, fresh)
		} else {
			t.Logf("goroutines of %s: %d before, %d after", node.Name, fresh, now)
		}
	}
	for _, d := range append(f.Nodes, f.Gateway) {
		harness.Succeeds(t, d.Command(t.Context(), "audit", "verify"))
	}
}

// connect has every fifth client use HTTP, and each of the others SSH as a user of its own.
func (f *loopback) connect(t *testing.T) func(n int) (*client.Client, func(), error) {
	var keys []string
	for n := range clients {
		keys = append(keys, f.Key(t, fmt.Sprint("client-", n)))
	}
	return func(n int) (*client.Client, func(), error) {
		if n%5 == 0 {
			c, err := client.OverHTTP(f.URL, f.Token, "")
			return c, func() { c.Close() }, err
		}
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		conn, err := f.Dial(ctx, f.Gateway, keys[n])
		if err != nil {
			return nil, nil, err
		}
		c, err := client.OverSSH(ctx, conn)
		if err != nil {
			conn.Close()
		}
		return c, func() { conn.Close() }, err
	}
}

var parent = regexp.MustCompile(`PPid:\s(\d+)`)

func (f *loopback) hostOf(text string) string {
	if match := parent.FindStringSubmatch(text); match != nil {
		if name, ok := f.names.Load(match[1]); ok {
			return name.(string)
		}
	}
	return ""
}

func (f *loopback) start(t *testing.T, d *demo.Daemon) {
	harness.Must(t, d.Start(t.Context()))
	f.names.Store(strconv.Itoa(d.PID()), d.Name)
}

func (f *loopback) kill(d *demo.Daemon) func(*testing.T, *rand.Rand, func()) {
	return func(t *testing.T, _ *rand.Rand, wait func()) {
		d.Stop(syscall.SIGKILL)
		wait()
		f.start(t, d)
	}
}

func freeze(pids func() []int) func(*testing.T, *rand.Rand, func()) {
	return func(_ *testing.T, _ *rand.Rand, wait func()) {
		for _, pid := range pids() {
			// A handle, since a frozen worker is killed in time, and its id is then free.
			if p, err := os.FindProcess(pid); err == nil && p.Signal(syscall.SIGSTOP) == nil {
				defer p.Signal(syscall.SIGCONT) //nolint:errcheck // it may have gone
			}
		}
		wait()
	}
}

func killWorkers(node *demo.Daemon) func(*testing.T, *rand.Rand, func()) {
	return func(_ *testing.T, r *rand.Rand, wait func()) {
		over := make(chan struct{})
		go func() { wait(); close(over) }()
		for {
			for _, worker := range harness.Children(node.PID()) {
				_ = syscall.Kill(worker, syscall.SIGKILL) // it may have gone
			}
			select {
			case <-over:
				return
			case <-time.After(between(r, 0, 2*time.Second)):
			}
		}
	}
}

// neverRead asks a calm host for far more than any buffer holds, over SSH and over HTTP.
func (f *loopback) neverRead(t *testing.T, _ *rand.Rand, wait func()) {
	request := func(id int) string {
		return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"read_file",`+
			`"arguments":{"host":"node-1","path":%q,"length":65536},"_meta":{"fleetmcp/budget":0}}}`+"\n", id, f.numbers)
	}
	channel, err := dial.Subsystem(t.Context(), f.Login(t, f.Gateway, demo.User), "mcp")
	harness.Must(t, err)
	web := f.dialFromAfar(t, f.webAddress(t))
	for w, wrap := range map[io.Writer]func(string) string{
		channel: func(body string) string { return body },
		web: func(body string) string {
			return fmt.Sprintf("POST /mcp HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nContent-Type: application/json\r\n"+
				"Accept: application/json, text/event-stream\r\nContent-Length: %d\r\n\r\n%s", web.RemoteAddr(), f.Token, len(body), body)
		},
	} {
		go func() {
			for id := range 5000 {
				if _, err := io.WriteString(w, wrap(request(id))); err != nil {
					return
				}
			}
		}()
	}
	wait()
}

func (f *loopback) stallHandshakes(t *testing.T, r *rand.Rand, wait func()) {
	const opening = "SSH-2.0-slow\r\n\x00\x00\x01"
	for _, address := range []string{f.Gateway.Address, f.webAddress(t), f.Nodes[0].Address, f.Gateway.Gossip} {
		for range 150 { // more than one address may have
			_, _ = io.WriteString(f.dialFromAfar(t, address), opening[:r.IntN(len(opening))]) // it may be turned away
		}
	}
	wait()
}

// dialFromAfar connects from another loopback address than the good clients have.
func (f *loopback) dialFromAfar(t *testing.T, address string) net.Conn {
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).DialContext(t.Context(), "tcp", address)
	harness.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func (f *loopback) webAddress(t *testing.T) string {
	parsed, err := url.Parse(f.URL)
	harness.Must(t, err)
	return parsed.Host
}

func (f *loopback) gatewayGoroutines(t *testing.T) (count float64) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+f.webAddress(t)+"/metrics", nil)
	harness.Must(t, err)
	request.Header.Set("Authorization", "Bearer "+f.Token)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	harness.Must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	harness.Must(t, err)
	_, value, _ := strings.Cut(string(page), "\ngo_goroutines ")
	_, err = fmt.Sscan(value, &count)
	harness.Must(t, err)
	return count
}

// goroutinesAtExit has the runtime list a node's goroutines as it ends, since a node has no metrics.
func goroutinesAtExit(node *demo.Daemon) int {
	before := len(node.Log())
	node.Stop(syscall.SIGQUIT)
	defer os.Truncate(filepath.Join(node.Dir, "log"), int64(before)) //nolint:errcheck // it only spares the reader of a failure
	return bytes.Count(node.Log()[before:], []byte("\ncreated by ")) - bytes.Count(node.Log()[before:], []byte("\ncreated by runtime."))
}
