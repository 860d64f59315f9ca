package files

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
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

// A copying builds a whole copy under a draft name, so that it appears complete or not at all.
type copying struct {
	*operation
	copied int
	// replaced are the attributes of a file that is copied over, which it keeps.
	replaced *attributes
}

func (c *copying) place(ctx context.Context, from, to *confine.Entry) (err error) {
	defer explain(&err, c.call, c.args.To)
	if to.Type != 0 && c.args.Action == "copy" {
		old, err := openRegular(to, unix.O_RDONLY)
		if err != nil {
			return err
		}
		kept, err := attributesOf(old.fd, old.stat)
		old.close()
		if err = cmp.Or(err, checkWritable(to)); err != nil {
			return err
		}
		c.replaced = &kept
	}
	draft := draftName()
	if err = c.copy(ctx, from, to.Dir, draft); err == nil {
		err = rename(to.Dir, draft, to)
	}
	if err != nil {
		_ = os.RemoveAll(handlePath(to.Dir) + "/" + draft)
		return err
	}
	return to.SyncDir()
}

// copy is cp -a, but that hard links become files of their own.
func (c *copying) copy(ctx context.Context, e *confine.Entry, dir int, name string) error {
	st, err := e.Stat()
	if err != nil {
		return err
	}
	if e.Type == unix.S_IFLNK {
		err = copyLink(e, st, dir, name)
	} else {
		err = c.copyContent(ctx, e, dir, name)
	}
	if c.copied++; err != nil || c.replaced != nil {
		return err
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: st.Mtime.Sec, Nsec: int64(st.Mtime.Nsec)}}
	return unix.UtimesNanoAt(dir, name, times, unix.AT_SYMLINK_NOFOLLOW)
}

func copyLink(e *confine.Entry, st *unix.Statx_t, dir int, name string) error {
	target, err := e.Readlink()
	if err == nil {
		err = unix.Symlinkat(target, dir, name)
	}
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	return unix.Fchownat(dir, name, int(st.Uid), int(st.Gid), unix.AT_SYMLINK_NOFOLLOW)
}

func (c *copying) copyContent(ctx context.Context, e *confine.Entry, dir int, name string) error {
	isDir := e.Type == unix.S_IFDIR
	if !isDir {
		if err := checkRegular(e); err != nil {
			return err
		}
	}
	source, a, err := c.open(e)
	if err != nil {
		return err
	}
	defer source.Close()
	if !isDir {
		if err := checkPower(c.call, e, a.confersPower()); err != nil {
			return err
		}
		return create(dir, name, a, func(f *os.File) error { return copyData(ctx, f, source) })
	}
	// The folder stays private until it is full, so nobody can plant anything in it.
	if err := unix.Mkdirat(dir, name, 0o700); err != nil {
		return err
	}
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := c.eachChild(ctx, e, func(child *confine.Entry) error { return c.copy(ctx, child, fd, child.Name) }); err != nil {
		return err
	}
	return cmp.Or(a.giveTo(fd), unix.Fsync(fd))
}

// open returns a file or folder, and the attributes that its copy gets.
func (c *copying) open(e *confine.Entry) (_ *os.File, _ attributes, err error) {
	defer explain(&err, c.call, tool.Path(e.Path()))
	fd, err := e.Open(unix.O_RDONLY)
	if err != nil {
		return nil, attributes{}, err
	}
	source := os.NewFile(uintptr(fd), e.Path())
	if c.replaced != nil {
		return source, *c.replaced, nil
	}
	st, _ := e.Stat() // Open has just filled it in
	a, err := attributesOf(fd, st)
	if err != nil {
		_ = source.Close()
		return nil, a, err
	}
	if c.args.Action == "copy" {
		delete(a.extended, "security.selinux") // a copy is labelled by its new place
		if os.Geteuid() != 0 {
			a.uid, a.gid = -1, -1
		}
	}
	return source, a, nil
}

// copyData leaves holes as holes, and works in pieces so that it can be stopped.
func copyData(ctx context.Context, to, from *os.File) error {
	const piece = 32 << 20
	end, err := from.Seek(0, io.SeekEnd)
	for at := int64(0); err == nil && at < end; {
		var hole int64
		if at, err = from.Seek(at, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return to.Truncate(end) // only a hole is left
		} else if err == nil {
			hole, err = from.Seek(at, unix.SEEK_HOLE)
		}
		if err != nil {
			return err
		}
		length := min(hole-at, end-at, piece)
		_, errFrom := from.Seek(at, io.SeekStart)
		_, errTo := to.Seek(at, io.SeekStart)
		if err = cmp.Or(errFrom, errTo, ctx.Err()); err == nil {
			_, err = io.CopyN(to, from, length)
		}
		at += length
	}
	if errors.Is(err, io.EOF) {
		return confine.ErrChanged // it shrank
	}
	return err
}
