// Package audit keeps a hash-chained log of calls, refusals, logins and policy
// changes, one JSON line each.
//
// A folder holds one chain for each process that writes at the same time, so
// that no line waits for a lock between processes: audit.log, audit-2.log and
// so on. A full file is renamed to NAME.log.SEQ, by its last line, and the chain
// goes on. NAME.head holds both ends of the chain, so [Verify] notices lost ends.
package audit

import (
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

// The head lags behind lines that record no change by headDelay. Moving it
// costs a flush of the disk, so a busy log does that only once in headInterval.
const headDelay, headInterval = 200 * time.Millisecond, 10 * time.Second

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
	flushes   *rate.Limiter

	mu         sync.Mutex
	chain      *chain // nil until it could be opened
	closed     bool
	lost       int // entries that could not be written, since the last that could
	suppressed int
	lagging    bool // the head does, and catchUp is due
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
	return &Log{options: options, strangers: rate.NewLimiter(2, 200), flushes: rate.NewLimiter(rate.Every(headInterval), 5)}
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
			return l.write(&Entry{Event: Repair, Message: damage})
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
	if err != nil && !l.closed {
		if l.lost++; l.lost == 1 {
			slog.Error("the audit log cannot be written: changes are refused until it can", "error", err)
		}
	}
	if err == nil && !l.lagging {
		l.lagging = true
		time.AfterFunc(max(headDelay, l.flushes.Reserve().Delay()), l.catchUp)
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
	err := l.reopenIfMoved()
	if err == nil {
		err = l.append(e)
	}
	l.mu.Unlock()
	if err == nil {
		err = l.sync()
	}
	if err != nil {
		slog.Error("the audit log cannot be written", "error", err)
		return tool.Failed("audit_failed", "nothing was changed, since the audit log cannot be written: %v", err)
	}
	return nil
}

// Begin commits that the change which e describes is about to start.
func (l *Log) Begin(e Entry) error {
	e.Event, e.Status = Start, ""
	return l.Commit(&e)
}

func (l *Log) append(e *Entry) error {
	if err := l.open(); err != nil {
		return err
	}
	if l.lost > 0 {
		if err := l.write(&Entry{Event: Repair, Message: fmt.Sprintf("%d entries could not be written before this one", l.lost)}); err != nil {
			return err
		}
		l.lost = 0
	}
	return l.write(e)
}

func (l *Log) write(e *Entry) error {
	entry, err := e.encode()
	if err == nil && l.chain.size >= l.options.FileSize {
		err = l.chain.rotate(l.options.Files)
	}
	if err != nil {
		return err
	}
	var next link
	l.line, next = l.chain.last.appendLine(l.line[:0], entry, time.Now())
	return l.chain.write(l.line, next)
}

// sync puts every line so far on disk, and then moves the head to the last of them.
func (l *Log) sync() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.chain
	if c == nil {
		return os.ErrClosed
	}
	file, last := c.file, c.last
	l.mu.Unlock() // reads do not wait for the disk
	err := file.Sync()
	l.mu.Lock()
	if c.head.last.seq >= last.seq {
		return nil // rotating or closing the file has synced it meanwhile
	}
	if err == nil {
		_ = c.vouch(last) // a head that lags is still true
	}
	return err
}

func (l *Log) catchUp() {
	l.mu.Lock()
	l.lagging = false
	_ = l.reopenIfMoved() // the next entry tries again, and reports it
	l.mu.Unlock()
	_ = l.sync()
}

func (l *Log) reopenIfMoved() error {
	c := l.chain
	if c == nil || c.inPlace() {
		return nil
	}
	l.chain = nil
	_ = c.close()
	return l.append(&Entry{Event: Repair, Message: fmt.Sprintf("%s.log was moved, cut or removed while in use, at entry %d", c.name, c.last.seq)})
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
