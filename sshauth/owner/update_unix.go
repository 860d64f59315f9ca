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

// Update replaces a file, atomically, by what edit makes of its text. Updates
// take turns. The file keeps its mode and owner, and a link to it stays a link.
func Update(ctx context.Context, path string, edit func(text []byte) ([]byte, error)) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	lock, err := takeTurn(ctx, path)
	if err != nil {
		return err
	}
	defer lock.Close()
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if text, err = edit(text); err != nil {
		return err
	}
	return replace(path, text)
}

// takeTurn locks a private file: anyone who can read a policy could lock that itself, and hold up a revocation.
func takeTurn(ctx context.Context, path string) (*flock.Flock, error) {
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
