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
