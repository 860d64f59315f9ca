package files

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/files/confine"
	"fleetmcp/tools/tool"
)

// destination finds where a move or copy of from ends up, and checks that it can.
func (o *operation) destination(from *confine.Entry) (_ *confine.Entry, err error) {
	defer explain(&err, o.call, o.args.To)
	find := o.guard.FindLink
	if o.args.Action == "copy" && o.args.Overwrite {
		find = o.guard.Find // as in a write, a link to the file survives
	}
	to, err := find(o.args.To)
	if err != nil {
		return nil, err
	}
	switch {
	case to.CouldRedirectGrant(from.Type):
		err = tool.Denied(tool.CodeOutsideLimit, "a link or folder put at %q could lead a granted path elsewhere", to.Path())
	case to.Dir < 0:
		err = tool.Failed("not_found", "the folder of %q does not exist: make it with mkdir", to.Path())
	case confine.Holds(from.Real(), to.Real()), from.LinksTo(to):
		err = tool.Failed("inside_itself", "%q is %q itself, or inside it", to.Path(), from.Path())
	case to.Type == unix.S_IFDIR:
		err = tool.Failed("already_exists", "%q is a directory: to is the full new path, so add the name", to.Path())
	case to.Type != 0 && (!o.args.Overwrite || from.Type == unix.S_IFDIR):
		err = tool.Failed("already_exists", "%q already exists: overwrite replaces a file with a file", to.Path())
	case to.Type != 0:
		err = checkRemovable(to)
	}
	if err = cmp.Or(err, checkStored(to)); err != nil {
		to.Close()
		return nil, err
	}
	return to, nil
}

// transfer moves or copies. Neither may take a denied file to an open name, or any file to a denied one.
func (o *operation) transfer(ctx context.Context, from, to *confine.Entry) error {
	checkName := func(e *confine.Entry) error { return to.CheckBelow(strings.TrimPrefix(e.Real(), from.Real())) }
	moving := o.args.Action == "move"
	if moving {
		guarded := from.MayHoldDenied() || to.MayHoldDenied()
		err := o.walk(ctx, from, guarded, func(e *confine.Entry) error { return cmp.Or(checkName(e), checkRemovable(e)) })
		if err != nil {
			return err
		}
		if sameFile(from, to) { // rename would do nothing, and say that it had
			return o.delete(ctx, from)
		}
		if err = rename(from.Dir, from.Name, to); err == nil {
			o.changed++
			return cmp.Or(to.SyncDir(), from.SyncDir())
		} else if !errors.Is(err, unix.EXDEV) {
			return err
		}
		// The copy would be in vain if the original could not go.
		if err := unix.Faccessat(from.Dir, ".", unix.W_OK, 0); err != nil {
			return err
		}
	} else if from.Type == unix.S_IFDIR && !o.args.Recursive {
		return tool.Failed("is_directory", "%q is a directory: pass recursive to copy it", from.Path())
	}

	err := o.walk(ctx, from, true, func(e *confine.Entry) error {
		if e.Type != unix.S_IFDIR && e.Type != unix.S_IFLNK {
			return cmp.Or(checkName(e), checkRegular(e))
		}
		return checkName(e)
	})
	if err != nil {
		return err
	}
	c := copying{operation: o}
	if err := c.place(ctx, from, to); err != nil {
		return err
	}
	if o.changed = c.copied; moving {
		err = o.walk(ctx, from, true, o.remove)
		o.changed = c.copied
		return cmp.Or(err, from.SyncDir())
	}
	return nil
}

func sameFile(a, b *confine.Entry) bool {
	sa, errA := a.Stat()
	sb, errB := b.Stat()
	return errA == nil && errB == nil && sa.Ino == sb.Ino && confine.Device(sa) == confine.Device(sb) && sa.Nlink > 1
}
