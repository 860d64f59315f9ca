package confine

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// maxDepth bounds the descriptors and buffers that one walk holds.
const maxDepth = 512

type direntBuffer [32 << 10]byte

// A Walker visits the entries of directories. It never follows a link and never
// shows a denied entry. Callers descend by calling Each from their visit function.
type Walker struct {
	// Skipped, if set, is told of each entry that is not visited, and why.
	Skipped func(e *Entry, why error)

	spare   chan struct{} // a token for each goroutine beyond the caller's
	buffers sync.Pool
}

// Parallel lets w visit subdirectories side by side, so that visit functions and
// Skipped must be safe for concurrent use.
func (w *Walker) Parallel() *Walker {
	w.spare = make(chan struct{}, min(runtime.GOMAXPROCS(0), 4))
	return w
}

// Each calls visit for every entry of dir, in no set order, until one fails.
// An entry is valid only during its visit.
func (w *Walker) Each(ctx context.Context, dir *Entry, visit func(*Entry) error) (err error) {
	if dir.Depth >= maxDepth {
		return ErrTooDeep
	}
	fd, err := dir.Open(unix.O_RDONLY | unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	var aside sideVisits
	defer func() {
		aside.Wait()
		err = errors.Join(err, aside.err)
		_ = unix.Close(fd)
	}()
	// Children build their paths from these, perhaps on several goroutines.
	dir.Path()
	dir.Real()
	guarded := dir.MayHoldDenied()
	var e Entry
	return w.read(ctx, fd, func(name string, fileType uint16) error {
		e = Entry{Dir: fd, Name: name, Type: fileType, Depth: dir.Depth + 1, guard: dir.guard, parent: dir, filesystem: dir.filesystem}
		if err := e.admit(guarded); err != nil {
			if w.Skipped != nil && !errors.Is(err, fs.ErrNotExist) {
				w.Skipped(&e, err)
			}
			return nil
		}
		if e.Type == unix.S_IFDIR {
			select {
			case w.spare <- struct{}{}:
				aside.start(e, visit, w.spare)
				return nil
			default:
			}
		}
		return visit(&e)
	})
}

// admit checks a child against the denied paths and, if it is a mount, that it answers.
func (e *Entry) admit(guarded bool) error {
	if guarded && e.CheckBelow("") != nil {
		return ErrDenied
	}
	if e.Type != unix.S_IFDIR && e.Type != 0 { // some filesystems list no types
		return nil
	}
	st, err := e.Stat()
	if err == nil && Device(st) != e.filesystem.device {
		e.filesystem, err = e.filesystem.cross(e.Real(), st)
	}
	return err
}

// read lists a directory from the kernel's records, which spares an allocation
// or a stat for each name.
func (w *Walker) read(ctx context.Context, fd int, each func(name string, fileType uint16) error) error {
	const lengthAt, typeAt, nameAt = 16, 18, 19 // in struct linux_dirent64
	buf, _ := w.buffers.Get().(*direntBuffer)
	if buf == nil {
		buf = new(direntBuffer)
	}
	defer w.buffers.Put(buf)
	for ctx.Err() == nil {
		n, err := unix.Getdents(fd, buf[:])
		if n <= 0 || err != nil {
			return err
		}
		for records := buf[:n]; len(records) > 0; {
			length := binary.NativeEndian.Uint16(records[lengthAt:])
			name, _, _ := bytes.Cut(records[nameAt:length], []byte{0})
			if string(name) != "." && string(name) != ".." {
				if err := each(string(name), uint16(records[typeAt])<<12); err != nil {
					return err
				}
			}
			records = records[length:]
		}
	}
	return ctx.Err()
}

// sideVisits are the visits of one directory that run on other goroutines.
type sideVisits struct {
	sync.WaitGroup
	once sync.Once
	err  error
}

func (s *sideVisits) start(e Entry, visit func(*Entry) error, token <-chan struct{}) {
	s.Go(func() {
		defer func() { <-token }()
		if err := visit(&e); err != nil {
			s.once.Do(func() { s.err = err })
		}
	})
}
