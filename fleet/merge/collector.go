package merge

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/inventory"
	"fleetmcp/tools/tool"
)

const (
	maxMessage = 4096
	maxNesting = 100
)

// An Outcome is how a call ended on one host: with Err, or else with Result.
type Outcome struct {
	Host   string
	Result []byte
	// Failed marks a result that reports a failure, such as a command's exit code.
	Failed bool
	Err    *tool.Error
}

// A Collector gathers the outcomes of one call. Identical results are held,
// checked and merged once.
type Collector struct {
	in *tool.Input

	mu       sync.Mutex
	answered bool
	counts   Counts
	spool    spool
	results  []*result
	failures []failure
	known    map[identity]*result
	latest   *result // most results equal the one before, which saves hashing them
	scratch  value
}

// A result is the answer that some hosts gave, byte for byte.
type result struct {
	slot
	failed bool
	hosts  []string
	first  string // the least of hosts
}

type identity struct {
	digest
	failed bool
}

type failure struct {
	host string
	tool.Error
}

// NewCollector starts the answer to a call. It must end with Answer or Close.
func NewCollector(in *tool.Input, store *Store) *Collector {
	return &Collector{in: in, spool: spool{store: store}}
}

// Add records a host's outcome, and keeps no reference to it. It may be called
// from any goroutine, once for each host; after Answer it does nothing.
func (c *Collector) Add(o Outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.answered {
		return
	}
	if o.Err != nil {
		c.fail(o.Host, *o.Err)
		return
	}
	r, problem := c.resultOf(o)
	if problem != nil {
		c.fail(o.Host, *problem)
		return
	}
	if r.hosts = append(r.hosts, o.Host); r.first == "" || inventory.Compare(o.Host, r.first) < 0 {
		r.first = o.Host
	}
	c.latest = r
	c.counts.add(statusOf(o.Failed))
}

func statusOf(failed bool) tool.Status {
	if failed {
		return tool.StatusFailed
	}
	return tool.StatusOK
}

func (c *Collector) fail(host string, e tool.Error) {
	e.Code, e.Message = tool.Prefix(e.Code, maxMessage/16), tool.Abridge(e.Message, maxMessage)
	c.counts.add(e.Status)
	c.failures = append(c.failures, failure{host, e})
}

func (c *Collector) resultOf(o Outcome) (*result, *tool.Error) {
	if r := c.latest; r != nil && r.held != nil && r.failed == o.Failed && bytes.Equal(r.held, o.Result) {
		return r, nil
	}
	var id identity
	if len(c.results) > 0 {
		if first := c.results[0]; c.known == nil {
			c.known = map[identity]*result{{sha256.Sum256(first.held), first.failed}: first}
		}
		id = identity{sha256.Sum256(o.Result), o.Failed}
		if r := c.known[id]; r != nil {
			return r, nil
		}
	}
	if err := c.check(o.Result); err != nil {
		return nil, tool.Errorf(tool.StatusFailed, "bad_result", "the host's result is unreadable (%v); check its agent's version and log", err)
	}
	at, err := c.spool.put(c.scratch)
	if err != nil {
		return nil, tool.Errorf(statusOf(o.Failed), "result_dropped", "the call ran, but its result could not be kept (%v); ask fewer hosts, or for less", err)
	}
	r := &result{slot: at, failed: o.Failed}
	if c.results = append(c.results, r); c.known != nil {
		c.known[id] = r
	}
	return r, nil
}

// check leaves raw in c.scratch, in normal form. Results are spliced into the
// answer, so one that is not a single object could speak for other hosts.
func (c *Collector) check(raw []byte) (err error) {
	if c.scratch, err = jsontext.AppendFormat(c.scratch[:0], raw); err != nil || !c.scratch.isObject() {
		return errors.New("it is not a JSON object")
	}
	if _, nesting := valueEnd(c.scratch, 0); nesting > maxNesting {
		return fmt.Errorf("it nests deeper than %d levels", maxNesting)
	}
	return nil
}

// Options say what form an answer takes.
type Options struct {
	// Owner is the caller, who alone can get the rest of the answer.
	Owner string
	// Plain asks for the one host's own result, plus its name.
	Plain bool
	// Unmerged asks for one entry per host, each result as it was sent.
	Unmerged bool
	// Budget is the most bytes that the answer may have, at least MinBudget; 0 lifts it.
	Budget int
}

// Answer ends the collection. The output is marked failed when no host
// succeeded. For a plain call, the host's error is returned as the error.
func (c *Collector) Answer(opts Options) (tool.Output, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.answered {
		return tool.Output{}, errors.New("the call has been answered already")
	}
	c.answered, c.known, c.scratch = true, nil, nil
	slices.SortFunc(c.results, func(a, b *result) int { return inventory.Compare(a.first, b.first) })
	slices.SortFunc(c.failures, func(a, b failure) int { return inventory.Compare(a.host, b.host) })

	k := &kept{owner: opts.Owner, call: c}
	out, err := k.firstPage(opts)
	if k.id == "" || err != nil {
		c.spool.close()
	} else {
		c.spool.store.keep(k)
	}
	return out, err
}

// Close ends a collection that will not be answered. After Answer it does nothing.
func (c *Collector) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.answered {
		c.answered = true
		c.spool.close()
	}
}

func hostsOf(results []*result) []string {
	if len(results) == 1 {
		return results[0].hosts
	}
	var hosts []string
	for _, r := range results {
		hosts = append(hosts, r.hosts...)
	}
	return hosts
}

func countHosts(results []*result) (n int) {
	for _, r := range results {
		n += len(r.hosts)
	}
	return n
}
