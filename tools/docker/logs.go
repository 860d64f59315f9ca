package docker

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
	"time"

	"fleetmcp/tools/docker/engine"
	"fleetmcp/tools/patterns"
	"fleetmcp/tools/tool"
)

const (
	// maxSearched is how many of the newest lines a search reads. The engine
	// sends the oldest first, so without a bound a huge log would use up the
	// call's time before it reached the present.
	maxSearched = 500_000
	// leadIn is how many more lines are read than shown, so that redaction sees
	// the start of a private key whose end is asked for.
	leadIn = 200
	// maxContent bounds the bytes of the lines that are returned.
	maxContent = 1 << 20
)

var getContainerLogs = tool.Define(tool.Spec[logsArgs, LogsResult]{
	Name:     "get_container_logs",
	Title:    "Read a container's log",
	Doc:      "Returns the last matching lines of a container's output, oldest first. group_by=pattern counts the kinds of lines instead.",
	Effect:   tool.Read,
	Commands: []string{"get docker logs CONTAINER"},
	Limit:    tool.Containers,
	Touches:  func(a logsArgs) tool.Targets { return a.Container.targets() },
	Timeout:  func(logsArgs) time.Duration { return 55 * time.Second },
	Run:      connected(session.logs),
})

type logsArgs struct {
	Container  containerName `json:"container" complete:"list_docker.name"`
	Lines      int           `json:"lines,omitzero" min:"1" max:"10000" default:"100" doc:"lines or patterns to return"`
	Since      moment        `json:"since,omitzero" doc:"an age such as 15m, or an RFC 3339 time"`
	Until      moment        `json:"until,omitzero"`
	Stream     string        `json:"stream,omitzero" enum:"both,stdout,stderr" default:"both"`
	Timestamps bool          `json:"timestamps,omitzero"`
	Grep       tool.Grep     `json:"grep,omitzero" doc:"text, or /regex/"`
	GroupBy    string        `json:"group_by,omitzero" enum:"pattern"`
}

// Validate refuses a window that can hold nothing.
func (a logsArgs) Validate() error {
	if !a.Until.at.IsZero() && !a.Since.at.Before(a.Until.at) {
		return tool.Invalid("invalid_time_range", "since must be earlier than until")
	}
	return nil
}

// A moment is an argument that gives a time, or how long ago it was.
type moment struct{ at time.Time }

// UnmarshalText reads an age against the clock of the host that decodes it.
func (m *moment) UnmarshalText(text []byte) error {
	var age tool.Duration
	if age.UnmarshalText(text) == nil {
		m.at = time.Now().Add(-time.Duration(age))
	} else if m.at.UnmarshalText(text) != nil {
		return fmt.Errorf("%.60q is neither an age such as 15m nor a time such as 2026-01-31T12:00:00Z", text)
	}
	if epoch := time.Unix(1, 0); m.at.Before(epoch) {
		m.at = epoch // to the engine 0 means no bound, and less is an error
	}
	return nil
}

func (m moment) addTo(query url.Values, name string) {
	if !m.at.IsZero() {
		query.Set(name, fmt.Sprintf("%d.%09d", m.at.Unix(), m.at.Nanosecond()))
	}
}

// LogsResult is the result of get_container_logs.
type LogsResult struct {
	Container string             `json:"container"`
	Content   *string            `json:"content,omitzero" merge:"text" redact:"done" doc:"the lines, unless they are grouped"`
	Patterns  []patterns.Pattern `json:"patterns,omitzero"`
	Lines     int                `json:"lines" merge:"sum" doc:"lines returned, or counted into patterns"`
	Truncated bool               `json:"truncated" doc:"whether there are, or may be, earlier matches or rarer patterns"`
	Note      string             `json:"note,omitzero" merge:"volatile"`
}

func (s session) logs(ctx context.Context, a logsArgs) (LogsResult, error) {
	o, err := s.container(ctx, a.Container)
	if err != nil {
		return LogsResult{}, err
	}
	details, err := s.Inspect(ctx, o.fullID)
	if err != nil {
		return LogsResult{}, err
	}
	return s.searchLog(ctx, o, details.Config.Tty, a)
}

// searchLog reads the end of a log, and further back if that has too few matches.
func (s session) searchLog(ctx context.Context, o *Object, terminal bool, a logsArgs) (LogsResult, error) {
	const wholeLog = 0
	tails := []int{a.Lines + leadIn, maxSearched}
	switch {
	case !a.Until.at.IsZero():
		tails = []int{wholeLog} // the engine takes the tail first, and only then the window
	case a.GroupBy != "":
		tails = tails[1:]
	case !a.Grep.IsZero() || a.Stream != "both":
		tails = []int{10*a.Lines + leadIn, maxSearched}
	}
	var result LogsResult
	for _, tail := range tails {
		found := newMatches(a)
		log := &logReader{redactor: s.call.Redactor, emit: found.add, terminal: terminal, podman: s.Podman}
		if err := s.readLog(ctx, o, a, tail, log); err != nil {
			return result, err
		}
		result = found.result()
		result.Container = o.Name
		if tail == wholeLog || log.entries < tail || found.passed > leadIn/2 {
			break
		}
		if tail == maxSearched {
			result.Truncated = true
			result.Note = fmt.Sprintf("only the last %d lines were read: for earlier ones give until=%s", tail, log.oldest.Format(time.RFC3339Nano))
		}
	}
	if terminal && a.Stream == "stderr" {
		result.Note = "the container has a terminal, so all its output counts as stdout"
	}
	return result, nil
}

func (s session) readLog(ctx context.Context, o *Object, a logsArgs, tail int, log *logReader) error {
	query := url.Values{"stdout": {"true"}, "stderr": {"true"}, "timestamps": {"true"}}
	if tail > 0 {
		query.Set("tail", strconv.Itoa(tail))
	}
	a.Since.addTo(query, "since")
	a.Until.addTo(query, "until")
	body, err := s.Stream(ctx, engine.Request{Path: "/containers/" + o.fullID + "/logs", Query: query})
	if err != nil {
		return err
	}
	defer body.Close()
	stdout, stderr := log.stream("stdout"), log.stream("stderr")
	if log.terminal {
		_, err = io.Copy(stdout, body)
	} else {
		err = engine.Demultiplex(stdout, stderr, body)
	}
	stdout.finish()
	stderr.finish()
	log.flush(true)
	return err
}

// matches keeps the last lines that a search finds, or their patterns.
type matches struct {
	args   logsArgs
	miner  *patterns.Miner
	lines  []string
	size   int
	passed int // earlier matches that made room
	mined  int
}

func newMatches(a logsArgs) *matches {
	m := &matches{args: a}
	if a.GroupBy != "" {
		m.miner = patterns.NewMiner()
	}
	return m
}

func (m *matches) add(e entry, text []byte) {
	if m.args.Stream != "both" && m.args.Stream != e.stream || !m.args.Grep.IsZero() && !m.args.Grep.Match(string(text)) {
		return
	}
	if m.miner != nil {
		m.miner.Add(text, e.at)
		m.mined++
		return
	}
	line := string(text) + "\n"
	if m.args.Timestamps && !e.at.IsZero() {
		line = e.at.Format("2006-01-02T15:04:05.000000000Z ") + line
	}
	m.lines, m.size = append(m.lines, line), m.size+len(line)
	for len(m.lines) > m.args.Lines || m.size > maxContent {
		m.lines, m.size = m.lines[1:], m.size-len(m.lines[0])
		m.passed++
	}
}

func (m *matches) result() LogsResult {
	if m.miner == nil {
		return LogsResult{Content: new(strings.Join(m.lines, "")), Lines: len(m.lines), Truncated: m.passed > 0}
	}
	rows := m.miner.Patterns()
	return LogsResult{Patterns: rows[:min(len(rows), m.args.Lines)], Lines: m.mined, Truncated: len(rows) > m.args.Lines}
}
