//go:build chaos

package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/client"
	"fleetmcp/fleet/merge"
	"fleetmcp/inventory"
	"fleetmcp/tools/tool"
)

const (
	clients = 50
	// calmClients call only the hosts that no fault touches.
	calmClients = 20
	// A call may take its tool's timeout, the 8 s that the gateway adds, and a little for a loaded machine.
	overtime      = 8*time.Second + 5*time.Second
	changeTimeout = 15 * time.Second
	// The numbers are a file in which each line has its own number, so a piece of it shows who asked.
	numberLines, numberSize = 1 << 15, 8
)

// The jobs of every stage.
const (
	readPiece  = "read a piece"
	readSelf   = "read the host's mark"
	makeChange = "change"
)

// A stage is a fleet, with what can go wrong in it.
type stage struct {
	// No fault touches a calm host. Liars are victims that never do anything.
	calm, victims, liars []string
	// openers strike first, and restart the gateway.
	openers, faults []*fault
	// connect logs the nth client in, and returns how it logs out.
	connect func(n int) (*client.Client, func(), error)
	// extraJobs are the arguments of further tools to call, by their names.
	extraJobs map[string]harness.Args
	// onlyOn has the one host of a job that the others cannot do.
	onlyOn map[string]string

	// These are files on every host. A change adds a line to the ledger.
	numbers, mark, ledger string
	// findMark is shell code that sets $mark, and hostOf says whose mark is in a text, or "".
	findMark string
	hostOf   func(text string) string
	// readLedger returns the lines of all hosts.
	readLedger func(t *testing.T) string
	// gauges measure what might leak.
	gauges []gauge

	changes atomic.Int64 // how many have been named
}

func numbers() string {
	var text strings.Builder
	for i := range numberLines {
		fmt.Fprintf(&text, "%07d\n", i)
	}
	return text.String()
}

// A call is one request, and all that came of it.
type call struct {
	period
	client int
	job    string
	hosts  []string
	// want is what each host's answer starts with. It is this call's alone, and a change's name in the ledger.
	want string
	// lost is why no answer came, on a connection that was last known to work at proven.
	proven   time.Time
	lost     error
	outcomes []outcome
}

type outcome struct {
	host    string
	status  tool.Status
	text    string // of a result
	message string // of an error
}

func (s *stage) jobs() []string {
	return append([]string{readPiece, readSelf, makeChange}, slices.Sorted(maps.Keys(s.extraJobs))...)
}

// underLoad runs f while every client makes calls, and returns when all have logged out.
func (r *run) underLoad(t *testing.T, f func()) {
	ctx, stop := context.WithCancel(t.Context())
	var all sync.WaitGroup
	defer all.Wait()
	defer stop()
	for n := range clients {
		all.Go(func() { r.beClient(ctx, n) })
	}
	f()
}

func (r *run) beClient(ctx context.Context, n int) {
	choice, jobs := dice(fmt.Sprint("client ", n)), r.jobs()
	var (
		c      *client.Client
		proven time.Time
	)
	logOut := func() {}
	defer func() { logOut() }()
	for {
		pace, job, hosts := time.Second, jobs[choice.IntN(len(jobs))], slices.Concat(r.calm, r.victims, r.liars)
		if n < calmClients {
			if pace, hosts = pace/3, r.calm; choice.IntN(4) > 0 || r.onlyOn[job] != "" {
				job = readPiece
			}
		}
		if only := r.onlyOn[job]; only != "" {
			hosts = []string{only}
		} else if choice.IntN(8) > 0 {
			hosts = hosts[choice.IntN(len(hosts)):][:1]
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(between(choice, 0, 2*pace)):
		}
		if c == nil {
			proven = time.Now()
		}
		next := &call{client: n, job: job, hosts: hosts, proven: proven}
		next.period = periodOf(func() {
			if c == nil {
				var out func()
				if c, out, next.lost = r.connect(n); next.lost != nil {
					return
				}
				logOut = out
			}
			r.send(c, next, choice)
		})
		if proven = next.from; next.lost != nil {
			logOut()
			c, logOut = nil, func() {}
		}
		r.record(next)
	}
}

func (r *run) record(c *call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, c)
}

func (s *stage) send(c *client.Client, next *call, choice *rand.Rand) {
	name, args, timeout := "read_file", harness.Args{"path": s.mark}, tool.DefaultTimeout
	switch next.job {
	case readSelf:
	case readPiece:
		line := choice.IntN(numberLines)
		next.want, args = fmt.Sprintf("%07d", line), harness.Args{"path": s.numbers, "offset": line * numberSize, "length": numberSize}
	case makeChange:
		next.want, name, timeout = fmt.Sprint("c", s.changes.Add(1), ";"), "execute_shell", changeTimeout
		// It lingers after its work, so that faults find it done but not answered.
		script := fmt.Sprintf(`%s; echo "%s $mark" >>%s; echo "%[2]s $mark"`, s.findMark, next.want, s.ledger)
		if next.client >= calmClients {
			script += "; sleep 0.3"
		}
		args = harness.Args{"command": script, "timeout": timeout.Seconds()}
	default:
		name, args = next.job, maps.Clone(s.extraJobs[next.job])
	}
	args["host"] = strings.Join(next.hosts, ",")
	ctx, cancel := context.WithTimeout(context.Background(), timeout+overtime)
	defer cancel()
	// Reads of a piece are merged, since they are the same everywhere.
	result, err := c.Call(ctx, name, args, client.Budget(0), client.Merge(next.job == readPiece))
	if next.lost = err; err == nil {
		next.outcomes, next.lost = outcomesOf(result, next.hosts)
	}
}

var errMalformed = errors.New("the answer is malformed")

// outcomesOf takes the hosts' names from the answer itself, where it has them.
func outcomesOf(result client.Result, asked []string) (outcomes []outcome, err error) {
	var answer struct {
		merge.Counts `json:"counts"`
		Groups       []merge.Group `json:"groups"`
		Errors       []merge.Error `json:"errors"`
		// The rest is of an answer from one host.
		Host    string      `json:"host"`
		Status  tool.Status `json:"status"`
		Code    string      `json:"code"`
		Message string      `json:"message"`
	}
	if err := result.Decode(&answer); err != nil {
		return nil, fmt.Errorf("%w: %w", errMalformed, err)
	}
	switch {
	case answer.Selected > 0:
	case answer.Code != "":
		// An error that names no host is the gateway's, and holds for all.
		answer.Errors = []merge.Error{{Hosts: cmp.Or(answer.Host, inventory.Fold(asked)), Status: answer.Status, Code: answer.Code, Message: answer.Message}}
	default:
		answer.Groups = []merge.Group{{Hosts: answer.Host, Result: result.JSON}}
	}
	add := func(folded string, o outcome) {
		names, _ := inventory.Expand(folded) // a host that goes missing is noticed
		for _, o.host = range names {
			outcomes = append(outcomes, o)
		}
	}
	for _, g := range answer.Groups {
		var texts struct {
			Content string `json:"content"`
			Stdout  string `json:"stdout"`
		}
		if err := json.Unmarshal(g.Result, &texts); err != nil {
			return nil, fmt.Errorf("%w: %w", errMalformed, err)
		}
		o := outcome{status: tool.StatusOK, text: texts.Content + texts.Stdout}
		if g.Status != "" { // a command that was stopped, and says what it got done
			o.status, o.message = tool.StatusUnknown, string(g.Result)
		}
		add(g.Hosts, o)
	}
	for _, e := range answer.Errors {
		add(e.Hosts, outcome{status: e.Status, message: e.Code + ": " + e.Message})
	}
	return outcomes, nil
}

// works reports whether a host does these jobs, or reads and changes. A liar works if it is heard.
func (r *run) works(t *testing.T, host string, jobs []string) bool {
	c, logOut, err := r.connect(clients - 1)
	if err != nil {
		t.Log(err)
		return false
	}
	defer logOut()
	if jobs == nil {
		jobs = []string{readSelf, makeChange}
	}
	for _, job := range jobs {
		probe := &call{client: clients, job: job, hosts: []string{host}, proven: time.Now()}
		probe.period = periodOf(func() { r.send(c, probe, dice("probe")) })
		r.record(probe)
		if len(probe.outcomes) != 1 || probe.outcomes[0].status != tool.StatusOK && !strings.Contains(probe.outcomes[0].message, liarsCode) {
			return false
		}
	}
	return true
}
