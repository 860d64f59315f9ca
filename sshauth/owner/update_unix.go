//go:build unix

package owner

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

// Turn is the right to change a file, which one process has at a time.
type Turn struct {
	// Text is the file as it was when the turn began.
	Text []byte

	path string // behind any links
	lock *flock.Flock
}

// TakeTurn waits until nobody else is changing the file.
func TakeTurn(ctx context.Context, path string) (t *Turn, err error) {
	t = new(Turn)
	if t.path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	if t.lock, err = lockBeside(ctx, t.path); err != nil {
		return nil, err
	}
	if t.Text, err = os.ReadFile(t.path); err != nil {
		t.End()
		return nil, err
	}
	return t, nil
}

// End lets the next change begin.
func (t *Turn) End() { t.lock.Close() }

// Store replaces the file atomically. It keeps its mode and owner, and a link to it stays a link.
func (t *Turn) Store(text []byte) error { return replace(t.path, text) }

// Update stores what edit makes of a file's text, in one turn.
func Update(ctx context.Context, path string, edit func(text []byte) ([]byte, error)) error {
	turn, err := TakeTurn(ctx, path)
	if err != nil {
		return err
	}
	defer turn.End()
	text, err := edit(turn.Text)
	if err != nil {
		return err
	}
	return turn.Store(text)
}

// lockBeside locks a private file: anyone who can read a policy could lock that itself, and hold up a revocation.
func lockBeside(ctx context.Context, path string) (*flock.Flock, error) {
	model, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	name := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".lock")
	if created, err := os.OpenFile(name, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = Copy(created, model) // who may not do this may not replace the file either
		created.Close()
	} else if !os.IsExist(err) {
		return nil, fmt.Errorf("cannot change %s: %w", path, err)
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	lock := flock.New(name, flock.SetFlag(os.O_RDWR))
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return nil, fmt.Errorf("cannot lock %s: %w", name, err)
	}
	return lock, nil
}

func replace(path string, text []byte) error {
	model, err := os.Stat(path)
	if err != nil {
		return err
	}
	next, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(model.Mode().Perm()))
	if err != nil {
		return err
	}
	defer next.Cleanup() //nolint:errcheck // it has nothing to do after a success
	if err := Copy(next.File, model); err != nil {
		return fmt.Errorf("%s would lose its owner, so run this as root: %w", path, err)
	}
	if _, err := next.Write(text); err != nil {
		return err
	}
	if err := next.CloseAtomicallyReplace(); err != nil {
		return err
	}
	// Or a crash could bring a revoked key back.
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
