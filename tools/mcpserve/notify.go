package mcpserve

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"fleetmcp/tools/tool"
)

const (
	// progressInterval spaces reports, so that a quick call sends none at all.
	progressInterval = 100 * time.Millisecond
	// heartbeat is the longest silence of a running call. Many clients give up
	// after a minute, unless they hear of progress.
	heartbeat = 10 * time.Second
	// progressStep is added to a report that is no further than the last, since
	// the protocol wants each to be.
	progressStep = 1.0 / 1024
)

// progressRelay passes the latest report on. Whoever reports never waits for
// the client: it may be the reader of a link that other users share.
type progressRelay struct {
	send  Sender
	token jsontext.Value

	sending sync.Mutex // guards sent, and is held during a send, so that none follows the reply
	sent    float64

	mu      sync.Mutex // guards the rest
	timer   *time.Timer
	latest  tool.Progress
	fresh   bool // latest has not been sent
	stopped bool
}

func newProgressRelay(send Sender, token jsontext.Value) *progressRelay {
	p := &progressRelay{send: send, token: token}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(heartbeat, p.flush)
	return p
}

func (p *progressRelay) report(progress tool.Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped || progress.Done < p.latest.Done {
		return
	}
	if p.latest = progress; !p.fresh {
		p.fresh = true
		p.timer.Reset(progressInterval)
	}
}

func (p *progressRelay) flush() {
	p.sending.Lock()
	defer p.sending.Unlock()
	p.mu.Lock()
	if p.stopped {
		p.mu.Unlock()
		return
	}
	latest := p.latest
	p.fresh = false
	p.timer.Reset(heartbeat)
	p.mu.Unlock()

	p.sent = max(latest.Done, p.sent+progressStep)
	p.send.notify("notifications/progress", struct {
		Token    jsontext.Value `json:"progressToken"`
		Progress float64        `json:"progress"`
		Total    float64        `json:"total,omitzero"`
		Message  string         `json:"message,omitzero"`
	}{p.token, p.sent, latest.Total, latest.Message})
}

func (p *progressRelay) stop() {
	p.sending.Lock()
	defer p.sending.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	p.timer.Stop()
}

func logLevels() []string {
	return []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}
}

func checkLevel(level string) *Error {
	if slices.Contains(logLevels(), level) {
		return nil
	}
	return errorf(jsonrpc.CodeInvalidParams, "the log level must be one of %s, not %.40q", strings.Join(logLevels(), ", "), level)
}

func (r *request) setLevel() (Reply, *Error) {
	if err := checkLevel(r.Params.Level); err != nil {
		return Reply{}, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Session.client.logLevel = r.Params.Level
	return r.result(), nil
}

// logCall tells a client that has chosen a log level how its own call ended.
func (r *request) logCall(t *tool.Tool, took time.Duration, out tool.Output, err error) {
	if r.logLevel == "" {
		return
	}
	type entry struct {
		Tool     string      `json:"tool"`
		Duration float64     `json:"duration_ms"`
		Status   tool.Status `json:"status"`
		Code     string      `json:"code,omitzero"`
	}
	level, data := "info", entry{Tool: t.Name, Duration: float64(took.Microseconds()) / 1000, Status: tool.StatusOK}
	switch {
	case err != nil:
		failure := asFailure(err)
		level, data.Status, data.Code = "error", failure.Status, failure.Code
	case out.Failed:
		level, data.Status = "warning", tool.StatusFailed
	}
	if slices.Index(logLevels(), level) < slices.Index(logLevels(), r.logLevel) {
		return
	}
	r.send.notify("notifications/message", struct {
		Level  string `json:"level"`
		Logger string `json:"logger"`
		Data   entry  `json:"data"`
	}{level, r.server.info.Name, data})
}
