package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/files/confine"
	"fleetmcp/tools/tool"
)

// explain gives a system error about name a stable code and a next step.
func explain(err *error, call *tool.Call, name tool.Path) {
	if _, done := errors.AsType[*tool.Error](*err); done || *err == nil ||
		errors.Is(*err, context.Canceled) || errors.Is(*err, context.DeadlineExceeded) {
		return
	}
	who := cmp.Or(call.Account, "this account")
	for _, known := range []struct {
		cause      error
		code, text string
	}{
		{unix.ENOENT, "not_found", "does not exist: list_files shows what does"},
		{unix.ENOTDIR, "not_a_directory", "treats a file as a directory"},
		{unix.EACCES, "permission_denied", "is not permitted to " + who + ": another run_as may have access"},
		{unix.EPERM, "permission_denied", "may not be changed so by " + who + ", or is immutable"},
		{unix.EEXIST, "already_exists", "already exists"},
		{unix.ENOTEMPTY, "not_empty", "is a directory that is not empty: pass recursive"},
		{unix.ENOSPC, "disk_full", "is on a full filesystem: get_disk_usage shows what fills it"},
		{unix.EDQUOT, "disk_full", "would take " + who + " over its quota"},
		{unix.EROFS, "read_only", "is on a read-only filesystem"},
		{unix.EBUSY, "busy", "is a mount point, which cannot be replaced, moved or deleted"},
		{unix.EAGAIN, "busy", "has nothing to read now, or another process holds a lease on it: try again"},
		{unix.ELOOP, "link_loop", "leads through links that form a loop"},
		{errOwner, "permission_denied", "has an owner or group that " + who + " cannot give to the file that would replace it: run as its owner or root"},
		{confine.ErrMagicLink, "kernel_file", confine.ErrMagicLink.Error() + ": use the file's own path"},
		{confine.ErrChanged, "changed", "was " + confine.ErrChanged.Error() + ": try again"},
		{confine.ErrStuck, "mount_stuck", "is " + confine.ErrStuck.Error() + ": see list_filesystems"},
	} {
		if errors.Is(*err, known.cause) {
			*err = tool.Failed(known.code, "%q %s", name, known.text)
			return
		}
	}
	*err = fmt.Errorf("%q: %w", name, *err)
}
