// Package audit keeps a hash-chained log of calls, refusals, logins and policy
// changes, one JSON line each.
//
// A folder holds one chain for each process that writes at the same time, so
// that no line waits for a lock between processes: audit.log, audit-2.log and
// so on. A full file is renamed to NAME.log.SEQ, by its last line, and the chain
// goes on. NAME.head holds both ends of the chain, so [Verify] notices lost ends.
package audit

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"fleetmcp/tools/tool"
)

// The defaults of [Options].
const (
	DefaultFileSize = 64 << 20
	DefaultFiles    = 16
)

// headDelay is how long the head may lag behind lines that record no change.
const headDelay = 200 * time.Millisecond

// Options say where a log is and how much of it is kept: the [audit] table of a daemon's settings.
type Options struct {
	Dir      string `toml:"dir,omitempty"`
	FileSize int64  `toml:"file_size,omitempty"` // bytes
	Files    int    `toml:"files,omitempty"`     // full files to keep
}

// Log appends to one chain. It is safe for concurrent use.
type Log struct {
	options   Options
	strangers *rate.Limiter

	mu         sync.Mutex
	chain      *chain // nil until it could be opened
	closed     bool
	failing    bool
	suppressed int
	headTimer  *time.Timer // set while the head lags
	line       []byte
}

// New returns a log that opens its files when it first needs them.
func New(options Options) *Log {
	if options.FileSize <= 0 {
		options.FileSize = DefaultFileSize
	}
	if options.Files <= 0 {
		options.Files = DefaultFiles
	}
	return &Log{options: options, strangers: rate.NewLimiter(2, 200)}
}

// Open opens the files now, for a daemon that would rather not start without them.
func (l *Log) Open() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.open()
}

func (l *Log) open() (err error) {
	if l.closed {
		return os.ErrClosed
	}
	if l.chain == nil {
		if l.chain, err = openChain(l.options.Dir); err != nil {
			return fmt.Errorf("audit log: %w", err)
		}
		if damage := l.chain.damage; damage != "" {
			slog.Warn("the audit log was not as it was left", "found", damage)
			return l.append(&Entry{Event: Repair, Message: damage})
		}
	}
	return nil
}

// Record appends an entry that nothing waits for. A log that cannot be written
// does not stop reads, since a full disk is just when they are needed.
func (l *Log) Record(e *Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.append(e)
	if err != nil && !l.failing && !l.closed {
		slog.Error("the audit log cannot be written: changes are refused until it can", "error", err)
	}
	l.failing = err != nil
	if err == nil && l.headTimer == nil {
		l.headTimer = time.AfterFunc(headDelay, l.catchUp)
	}
}

// RecordStranger is Record for what anyone on the network can cause. A flood
// is counted, not written, so that it cannot push real history out of the log.
func (l *Log) RecordStranger(e *Entry) {
	allowed := l.strangers.Allow()
	l.mu.Lock()
	if l.suppressed++; allowed {
		e.Suppressed, l.suppressed = l.suppressed-1, 0
	}
	l.mu.Unlock()
	if allowed {
		l.Record(e)
	}
}

// Commit appends an entry and returns once it is on disk. A change must not
// start if it fails.
func (l *Log) Commit(e *Entry) error {
	l.mu.Lock()
	err := l.append(e)
	c := l.chain
	var file *os.File
	if err == nil {
		file = c.file
	}
	l.mu.Unlock()
	if err == nil {
		// Outside the lock, so that reads do not wait for the disk. A file that was
		// rotated meanwhile was synced first.
		if err = file.Sync(); errors.Is(err, os.ErrClosed) {
			err = nil
		}
		l.catchUp()
	}
	if err != nil {
		slog.Error("the audit log cannot be written", "error", err)
		return tool.Failed("audit_failed", "nothing was changed, since the audit log cannot be written: %v", err)
	}
	return nil
}

func (l *Log) append(e *Entry) error {
	entry, err := e.encode()
	if err == nil {
		err = l.open()
	}
	if err == nil && l.chain.size >= l.options.FileSize {
		err = l.chain.rotate(l.options.Files)
	}
	if err != nil {
		return err
	}
	var next link
	l.line, next = l.chain.head.last.appendLine(l.line[:0], entry, time.Now())
	return l.chain.write(l.line, next)
}

func (l *Log) catchUp() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.headTimer = nil
	if l.chain != nil {
		_ = l.chain.saveHead() // a head that lags is still true
	}
}

// Close brings the head up to date and closes the files.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.chain
	l.chain, l.closed = nil, true
	if c == nil {
		return nil
	}
	return c.close()
}
