package files

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
)

const (
	ledgerFormat = 1
	recordFile   = "change.json"
	backupFile   = "old"
)

var errLocked = errors.New("the change is being worked on")

// A ledger is the folder of one account's changes that may be undone, with a
// sub-folder for each. Whoever works on one holds a lock on that sub-folder,
// which the kernel drops if the process dies. An empty ledger stores nothing.
type ledger string

func ledgerOf(s tool.Settings) ledger {
	if s.StateDir == "" || !s.Undoes {
		return ""
	}
	return ledger(filepath.Join(s.StateDir, ChangesFolder))
}

// A change is the record of one write that may be undone.
type change struct {
	Format    int          `json:"format"`
	ID        changeID     `json:"id"`
	Caller    string       `json:"caller"`
	Path      tool.Path    `json:"path"` // without links
	Unit      manager.Name `json:"unit,omitzero"`
	Existed   bool         `json:"existed"`
	OldMode   uint16       `json:"old_mode"`
	NewMode   uint16       `json:"new_mode"`
	NewSHA256 string       `json:"new_sha256"`
	State     string       `json:"state"`
	Since     time.Time    `json:"since"` // when it entered its state
	Deadline  time.Time    `json:"deadline,omitzero"`
	Failures  int          `json:"failures,omitzero"` // of attempts to undo it

	old  []byte
	dir  string
	lock *os.File
}

func (c *change) open() bool { return c.State == stateApplying || c.State == statePending }

// begin records a new change durably, and leaves it locked.
func (l ledger) begin(c *change) (err error) {
	if l == "" {
		return nil
	}
	c.dir = filepath.Join(string(l), string(c.ID))
	if err := os.MkdirAll(string(l), 0o700); err != nil {
		return err
	}
	if err := os.Mkdir(c.dir, 0o700); err != nil {
		return err
	}
	if c.lock, err = lockFolder(c.dir); err == nil {
		err = renameio.WriteFile(filepath.Join(c.dir, backupFile), c.old, 0o600, renameio.WithTempDir(c.dir))
	}
	if err == nil {
		err = cmp.Or(c.enter(c.State), syncFolder(string(l)), syncFolder(filepath.Dir(string(l))))
	}
	if err != nil {
		_ = c.forget()
		c.unlock()
	}
	return err
}

func (l ledger) ids() ([]changeID, error) {
	entries, err := os.ReadDir(string(l))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	ids := make([]changeID, len(entries))
	for i, entry := range entries {
		ids[i] = changeID(entry.Name())
	}
	return ids, err
}

// peek reads a record without locking it.
func (l ledger) peek(id changeID) (*change, error) {
	if l == "" {
		return nil, os.ErrNotExist
	}
	c := &change{dir: filepath.Join(string(l), string(id))}
	data, err := os.ReadFile(filepath.Join(c.dir, recordFile))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, c); err != nil || c.Format != ledgerFormat {
		return nil, fmt.Errorf("%s is damaged, or of another version's format", filepath.Join(c.dir, recordFile))
	}
	return c, nil
}

// take locks a change and reads it. The caller unlocks it.
func (l ledger) take(id changeID) (*change, error) {
	lock, err := lockFolder(filepath.Join(string(l), string(id)))
	if err != nil {
		return nil, err
	}
	c, err := l.peek(id)
	if err != nil {
		_ = lock.Close()
		return nil, err
	}
	c.lock = lock
	return c, nil
}

// pendingOn returns the caller's unconfirmed change of a file, if there is one.
func (l ledger) pendingOn(caller, real string) *change {
	// Only open changes have a backup, so the records of the others need not be read.
	ids, _ := l.ids()
	for _, id := range ids {
		if unix.Access(filepath.Join(string(l), string(id), backupFile), unix.F_OK) != nil {
			continue
		}
		if c, err := l.peek(id); err == nil && c.State == statePending && c.Caller == caller && string(c.Path) == real {
			return c
		}
	}
	return nil
}

// enter stores the change in a new state. Once that is final, the old file's bytes go.
func (c *change) enter(state string) error {
	c.Format, c.State, c.Since = ledgerFormat, state, time.Now()
	if err := c.save(); err != nil || c.open() {
		return err
	}
	_ = os.Remove(filepath.Join(c.dir, backupFile)) // or else with the record, later
	return nil
}

func (c *change) save() error {
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return cmp.Or(renameio.WriteFile(filepath.Join(c.dir, recordFile), data, 0o600, renameio.WithTempDir(c.dir)), c.lock.Sync())
}

// forget removes the change durably, the record first: a record that came back
// after a power cut would undo a change that was meant to stay.
func (c *change) forget() error {
	if c.dir == "" {
		return nil
	}
	if err := os.Remove(filepath.Join(c.dir, recordFile)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return cmp.Or(syncFolder(c.dir), os.RemoveAll(c.dir))
}

func (c *change) unlock() { _ = c.lock.Close() } // safe on nil

func lockFolder(name string) (*os.File, error) {
	dir, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = dir.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = errLocked
		}
		return nil, err
	}
	return dir, nil
}

func syncFolder(name string) error {
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
