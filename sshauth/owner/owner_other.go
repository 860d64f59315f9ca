//go:build !unix

package owner

import "io/fs"

func of(fs.FileInfo) (uid, gid int, ok bool) { return 0, 0, false }
