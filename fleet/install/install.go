// Package install puts fleet-node on hosts that are reached through OpenSSH,
// and can make it an enrolled service there. It logs in as the gateway would.
//
// A program takes its place only once it is whole and has been seen to run,
// and a host that fails leaves the others to go on.
package install

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"fleetmcp/fleet/remote"
	"fleetmcp/inventory"
	"fleetmcp/sshauth/dial"
)

const (
	// atOnce stays below the handshakes that one OpenSSH server takes together.
	atOnce      = 8
	loginTime   = 20 * time.Second
	stepTime    = 2 * time.Minute
	silenceTime = 30 * time.Second
)

// Request says what to install where.
type Request struct {
	Hosts []*inventory.Host
	Jumps map[string]*inventory.Login
	// From is the folder to look for the program in.
	From string
	// Service is nil to copy the program only.
	Service *Service
	// Progress is told how many hosts are done, and how many bytes have been sent. Calls do not overlap.
	Progress func(done float64, sent int64)
}

// Change is what became of a host.
type Change string

// The changes.
const (
	Installed Change = "installed"
	Unchanged Change = "unchanged"
	Enrolled  Change = "enrolled"
	Skipped   Change = "skipped" // it is not reached through OpenSSH
	Failed    Change = "failed"
)

// Outcome is the report on one host.
type Outcome struct {
	Host   string `json:"host"`
	Change Change `json:"change"`
	Arch   string `json:"arch,omitzero"`
	Path   string `json:"path,omitzero"`
	Note   string `json:"note,omitzero"`
	Error  string `json:"error,omitzero"`
}

type installer struct {
	Request
	programs programs
	jumps    dial.Jumps

	mu   sync.Mutex // guards the rest
	done float64
	sent int64
}

// Run returns an outcome for each host, in their order.
func Run(ctx context.Context, r Request) []Outcome {
	in := &installer{Request: r, programs: programsIn(r.From)}
	defer in.jumps.Close()
	outcomes := make([]Outcome, len(r.Hosts))
	var hosts errgroup.Group
	hosts.SetLimit(atOnce)
	for i, entry := range r.Hosts {
		hosts.Go(func() error {
			h := &host{installer: in, entry: entry, Outcome: Outcome{Host: entry.Name}}
			if err := h.install(ctx); err != nil {
				h.Change, h.Error = Failed, strings.ReplaceAll(err.Error(), "\n", "; ")
			}
			h.advance(1, 0)
			outcomes[i] = h.Outcome
			return nil
		})
	}
	_ = hosts.Wait() // each failure is in its outcome
	return outcomes
}

// host is the work on one host.
type host struct {
	*installer
	Outcome
	entry    *inventory.Host
	target   dial.Target
	conn     *dial.Conn
	replaces bool    // another program is in the place
	finished float64 // from 0 to 1
}

func (h *host) advance(finished float64, sent int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.done, h.finished, h.sent = h.done+finished-h.finished, finished, h.sent+int64(sent)
	h.Progress(h.done, h.sent)
}

func (h *host) install(ctx context.Context) error {
	if h.entry.Via != inventory.ViaSSHD {
		h.Change, h.Note = Skipped, fmt.Sprintf("it has via = %q", h.entry.Via)
		return nil
	}
	if err := h.login(ctx); err != nil {
		return err
	}
	defer h.conn.Close()
	defer context.AfterFunc(ctx, func() { h.conn.Close() })()
	go dial.KeepAlive(h.conn, silenceTime, silenceTime)
	if h.Service != nil {
		return h.installService(ctx)
	}

	program, current, err := h.survey(ctx, remote.NodePlace(h.entry.NodePath))
	if h.Change = Unchanged; err != nil || current {
		return err
	}
	if h.Change = Installed; h.replaces {
		h.Note = "a gateway that runs the old program takes this one when it next connects"
	}
	// Beside its place, so that a rename puts it there.
	stage, err := h.stage(ctx, remote.NodePlace(h.Path)+`umask 022; mkdir -p "${place%/*}/" && folder=${place%/*}/`, files{programName: program.content})
	if err != nil {
		return err
	}
	defer stage.remove()
	_, err = h.run(ctx, remote.NodePlace(h.Path)+putInPlace(remote.Quote(stage.path(programName))), "")
	return err
}

func (h *host) login(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, loginTime, fmt.Errorf("no answer within %s", loginTime))
	defer cancel()
	if h.target, err = dial.TargetOf(ctx, &h.entry.Login); err != nil {
		return err
	}
	if h.target.Jump, err = h.jumps.Open(ctx, h.entry.Jump, h.Jumps); err != nil {
		return err
	}
	h.conn, err = h.target.Dial(ctx)
	return err
}

func step(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, stepTime, fmt.Errorf("a step took more than %s", stepTime))
}

func (h *host) run(ctx context.Context, script, stdin string) (string, error) {
	ctx, cancel := step(ctx)
	defer cancel()
	return remote.Run(ctx, h.conn, script, stdin)
}

// survey returns the program for the host, and whether it is at the $place that a script sets already.
func (h *host) survey(ctx context.Context, setPlace string) (p *program, current bool, err error) {
	said, err := h.run(ctx, setPlace+`uname -sm; (sha256sum <"$place") 2>/dev/null || echo; printf %s "$place"`, "")
	lines := strings.SplitN(said, "\n", 3)
	if err != nil {
		return nil, false, err
	} else if len(lines) != 3 {
		return nil, false, fmt.Errorf("the host does not say what it is: %q", said)
	}
	if p, err = h.programs.forSystem(lines[0]); err != nil {
		return nil, false, err
	}
	h.Arch, h.Path, h.replaces = p.arch, lines[2], lines[1] != ""
	return p, strings.HasPrefix(lines[1], p.digest), nil
}

// putInPlace returns a script that tries a new program, given as a quoted word, and
// renames it to $place. One that is running goes on as it was.
func putInPlace(staged string) string {
	return "new=" + staged + `; set -e
[ ! -d "$place" ] || { echo "$place is a folder" >&2; exit 1; }
chmod 755 "$new"
"$new" --version >/dev/null || { echo "fleet-node does not run in ${place%/*}, which may be mounted noexec: node_path chooses another place" >&2; exit 1; }
sync "$new" 2>/dev/null || sync
mv -f "$new" "$place"
`
}
