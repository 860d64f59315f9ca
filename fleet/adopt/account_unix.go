//go:build unix

package adopt

import (
	"os"
	"path/filepath"
	"syscall"

	"github.com/gofrs/flock"

	"fleetmcp/fleet/state"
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
	stat := info.Sys().(*syscall.Stat_t) //nolint:errcheck,forcetypeassert // always, on Unix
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

// lock keeps two imports from each replacing the file that the other has read.
func lock(dir string) (unlock func(), err error) {
	held := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	return func() { _ = held.Close() }, held.Lock()
}
