package confine

import (
	"errors"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"
)

// An Entry is a permitted name in an open directory. System calls on Dir and
// Name stay within the limits as long as they do not follow a link.
type Entry struct {
	Dir   int    // -1 if the directory does not exist
	Name  string // one component, or "/" for the root
	Type  uint16 // such as unix.S_IFREG; 0 if the entry does not exist
	Depth int    // levels below the entry that the Guard found

	guard       *Guard
	parent      *Entry
	spelt, real string // of a child, filled in on first use
	filesystem  filesystem
	stat        unix.Statx_t
	hasStat     bool
}

// pin opens the entry's directory and looks at the entry there.
func (e *Entry) pin() error {
	dir, err := openReal(path.Dir(e.real))
	if err == nil {
		e.Dir = dir
		_, err = e.Stat()
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Refresh looks at an entry that a Guard found again, in the same directory.
func (e *Entry) Refresh() error {
	e.hasStat, e.Type = false, 0
	if e.Dir < 0 {
		return e.pin()
	}
	if _, err := e.Stat(); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// CheckUnchanged returns ErrChanged if e has been made, written, replaced or
// removed since it was last looked at.
func (e *Entry) CheckUnchanged() error {
	var now unix.Statx_t
	err := lstat(e.Dir, e.Name, &now)
	gone := errors.Is(err, fs.ErrNotExist)
	switch {
	case err != nil && !gone:
		return err
	case gone != (e.Type == 0), !gone && (now.Ino != e.stat.Ino || now.Size != e.stat.Size || now.Ctime != e.stat.Ctime):
		return ErrChanged
	}
	return nil
}

// Close releases an entry that a Guard found.
func (e *Entry) Close() {
	if e.Dir >= 0 {
		_ = unix.Close(e.Dir)
		e.Dir = -1
	}
}

// Path is the entry's path as the caller spelt it.
func (e *Entry) Path() string {
	if e.spelt == "" {
		e.spelt = join(e.parent.Path(), e.Name)
	}
	return e.spelt
}

// Real is the entry's path without links.
func (e *Entry) Real() string {
	if e.real == "" {
		e.real = join(e.parent.Real(), e.Name)
	}
	return e.real
}

// Stat describes the entry itself, not what it may link to.
func (e *Entry) Stat() (*unix.Statx_t, error) {
	if e.Dir < 0 {
		return nil, unix.ENOENT
	}
	if !e.hasStat {
		if err := lstat(e.Dir, e.Name, &e.stat); err != nil {
			return nil, err
		}
		e.hasStat, e.Type = true, e.stat.Mode&unix.S_IFMT
	}
	return &e.stat, nil
}

// Open opens the entry, if it still has the same type, and makes Stat describe
// what was opened. It never waits, as opening a pipe or a leased file would.
func (e *Entry) Open(flags int) (int, error) {
	if e.Type == 0 {
		return -1, unix.ENOENT
	}
	fd, err := unix.Openat(e.Dir, e.Name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) {
		err = ErrChanged
	}
	if err != nil {
		return -1, err
	}
	err = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS, &e.stat)
	if err == nil && e.stat.Mode&unix.S_IFMT != e.Type {
		err = ErrChanged
	}
	e.hasStat = err == nil
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// Readlink returns the text of a link.
func (e *Entry) Readlink() (string, error) {
	var buf [unix.PathMax]byte
	n, err := unix.Readlinkat(e.Dir, e.Name, buf[:])
	if err != nil {
		return "", err
	}
	return string(buf[:n]), nil
}

// LinksTo reports whether e is a link that ends at the other entry.
func (e *Entry) LinksTo(other *Entry) bool {
	return e.Type == unix.S_IFLNK && resolve(e.Real(), true).real == other.Real()
}

// MakeParents creates the missing directories above e. Each must be granted.
func (e *Entry) MakeParents() error {
	if e.Dir >= 0 {
		return nil
	}
	real := path.Dir(e.real)
	if err := e.guard.checkGranted(real, real); err != nil {
		return err
	}
	parent := &Entry{guard: e.guard, Dir: -1, Name: path.Base(real), real: real}
	defer parent.Close()
	if err := parent.pin(); err != nil {
		return err
	}
	if err := parent.MakeParents(); err != nil {
		return err
	}
	if err := unix.Mkdirat(parent.Dir, parent.Name, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := parent.SyncDir(); err != nil {
		return err
	}
	if err := e.pin(); err != nil || e.Dir >= 0 {
		return err
	}
	return ErrChanged
}

// SyncDir makes a change to the entry's directory durable.
func (e *Entry) SyncDir() error {
	fd, err := unix.Openat(e.Dir, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EACCES) {
		return nil // a drop folder, which its writers cannot open
	}
	if err != nil {
		return err
	}
	return errors.Join(unix.Fsync(fd), unix.Close(fd))
}
