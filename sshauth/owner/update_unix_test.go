//go:build unix

package owner

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
)

func TestUpdatesTakeTurnsAndKeepTheFilesAttributes(t *testing.T) {
	dir, gid := t.TempDir(), os.Getegid()
	if os.Geteuid() == 0 {
		gid = 65534
	}
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	if err := errors.Join(os.WriteFile(target, nil, 0o600), os.Chmod(target, 0o640), os.Chown(target, -1, gid), os.Symlink(target, link)); err != nil {
		t.Fatal(err)
	}
	var updates sync.WaitGroup
	for range 8 {
		updates.Go(func() {
			if err := Update(t.Context(), link, func(text []byte) ([]byte, error) { return append(text, 'x'), nil }); err != nil {
				t.Error(err)
			}
		})
	}
	updates.Wait()
	if Update(t.Context(), link, func([]byte) ([]byte, error) { return nil, errors.New("no") }) == nil {
		t.Error("a failed edit must be an error")
	}
	info, err := os.Stat(target)
	if err != nil || info.Size() != 8 || info.Mode() != 0o640 || int(info.Sys().(*syscall.Stat_t).Gid) != gid {
		t.Errorf("the file is now %+v, %v", info, err)
	}
}
