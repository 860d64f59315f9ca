package mcphttp

import (
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A client has writeTimeout to take each writeChunk, or is cut off.
const (
	writeTimeout = 30 * time.Second
	writeChunk   = 256 << 10
)

// Refuse answers a request that fails before there is any JSON-RPC to answer.
func Refuse(w http.ResponseWriter, status int, code, message string) {
	Answer(w, status, struct {
		Code    string `json:"code"`
		Message string `json:"message"`
	}{code, message})
}

// Answer writes a value as the JSON body of a response.
func Answer(w http.ResponseWriter, status int, value any) {
	body, err := json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	writeJSON(w, status, append(body, '\n'))
}

func writeJSON(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", jsonType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_ = write(w, body) // the client is gone
}

func write(w http.ResponseWriter, pieces ...[]byte) error {
	// A writer without deadlines is still a writer, so those errors are dropped.
	control := http.NewResponseController(w)
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	for _, piece := range pieces {
		for chunk := range slices.Chunk(piece, writeChunk) {
			_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
			if _, err := w.Write(chunk); err != nil {
				return err
			}
		}
	}
	return control.Flush()
}

// eventStream turns a response into server-sent events when the first is sent,
// so a reply that nothing precedes stays plain JSON.
type eventStream struct {
	w http.ResponseWriter
	// fail is called when the client is gone.
	fail func()

	mu       sync.Mutex // guards the rest, and w
	started  bool
	finished bool
	timer    *time.Timer
}

// send writes a line of JSON as an event.
func (e *eventStream) send(line []byte) error { return e.event("message", line) }

// Write makes the stream the output of [mcpserve.Server.ServeStream].
func (e *eventStream) Write(line []byte) (int, error) { return len(line), e.send(line) }

func (e *eventStream) event(name string, line []byte) error {
	return e.write([]byte("event: "+name+"\ndata: "), line, []byte("\n"))
}

func (e *eventStream) comment() { _ = e.write([]byte(": keepalive\n\n")) }

// keepAlive sends a comment at each interval, since proxies and bridges drop a silent stream.
func (e *eventStream) keepAlive(interval time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.finished {
		e.timer = time.AfterFunc(interval, func() {
			e.comment()
			e.keepAlive(interval)
		})
	}
}

func (e *eventStream) setHeader(name, value string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.w.Header().Set(name, value)
}

func (e *eventStream) write(pieces ...[]byte) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.finished {
		return net.ErrClosed
	}
	if !e.started {
		e.started = true
		e.w.Header().Set("Content-Type", eventsType)
		e.w.Header().Set("X-Accel-Buffering", "no")
	}
	err := write(e.w, pieces...)
	if err != nil {
		e.fail()
	}
	return err
}

// finish gives the response back to its handler. If it has become a stream, or
// must, the last line is its last event, and finish returns true.
func (e *eventStream) finish(last []byte, mustStream bool) bool {
	e.mu.Lock()
	streamed := e.started || mustStream
	e.finished = !streamed
	if e.timer != nil {
		e.timer.Stop()
	}
	e.mu.Unlock()
	if !streamed {
		return false
	}
	if len(last) > 0 {
		_ = e.send(last)
	} else {
		_ = e.write()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.finished = true
	return true
}
