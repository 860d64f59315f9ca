// Package owner keeps what root writes on a daemon's behalf within the reach of
// the daemon's own account.
package owner

import (
	"io/fs"
	"os"
)

// Copy gives f the owner and the group of model.
func Copy(f *os.File, model fs.FileInfo) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	haveUID, haveGID, _ := of(info)
	if uid, gid, ok := of(model); ok && (uid != haveUID || gid != haveGID) {
		return f.Chown(uid, gid)
	}
	return nil
}

// Is reports whether a file exists and belongs to this account.
func Is(path string, uid int) bool {
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	owner, _, ok := of(info)
	return ok && owner == uid
}
