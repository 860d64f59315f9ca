//go:build unix

package adopt

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"fleetmcp/fleet/state"
	"fleetmcp/sshauth/owner"
)

// An account is the one that the gateway runs as.
type account struct{ uid, gid int }

// gatewayAccount is the owner of the gateway's state, or else the caller.
func gatewayAccount(dirs state.Dirs) account {
	if info, err := os.Stat(filepath.Join(dirs.State, "gateway")); err == nil {
		return ownerOf(info)
	}
	return account{os.Geteuid(), os.Getegid()}
}

func ownerOf(info os.FileInfo) account {
	stat := info.Sys().(*syscall.Stat_t)
	return account{int(stat.Uid), int(stat.Gid)}
}

func (a account) own(root *os.Root, name string) error {
	if a.uid == os.Geteuid() {
		return nil
	}
	return root.Lchown(name, a.uid, a.gid)
}

// isShutOutOf reports whether a file is private to another account.
func (a account) isShutOutOf(file string) bool {
	info, err := os.Stat(file)
	return err == nil && a.uid != 0 && ownerOf(info).uid != a.uid && info.Mode()&0o044 == 0
}

// update edits a file that need not exist. A new one holds no secret, and the
// gateway's account must be able to read it.
func update(ctx context.Context, path string, edit func([]byte) ([]byte, error)) error {
	if made, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o644); err == nil {
		if err := errors.Join(made.Chmod(0o644), made.Close()); err != nil { // whatever the umask
			return err
		}
	} else if !os.IsExist(err) {
		return err
	}
	return owner.Update(ctx, path, edit)
}
