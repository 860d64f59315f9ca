package files

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/files/confine"
	"fleetmcp/tools/tool"
)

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
