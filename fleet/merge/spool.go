package merge

import (
	"errors"
	"fmt"
	"os"
	"slices"
)

// A spool holds the results of one call: the first in memory, and the rest in
// a file that has no name, so that nothing outlives the process.
type spool struct {
	store            *Store
	inMemory, onDisk int64
	// reserved is the store's disk space that close gives back.
	reserved int64
	file     *os.File
	// err is the first failure to read back. Whoever makes an answer checks it last.
	err error
}

// A slot is where one value lies in a spool.
type slot struct {
	held   value
	offset int64
	size   int
}

// put copies v into the spool.
func (s *spool) put(v value) (slot, error) {
	size := int64(len(v))
	if s.inMemory == 0 || s.inMemory+size <= s.store.limits.callMemory {
		s.inMemory += size
		return slot{held: slices.Clone(v), size: len(v)}, nil
	}
	if !s.store.reserveDisk(size) {
		return slot{}, errors.New("the space for large answers is used up")
	}
	if err := s.write(v); err != nil {
		s.store.disk.Add(-size)
		return slot{}, err
	}
	s.onDisk, s.reserved = s.onDisk+size, s.reserved+size
	return slot{offset: s.onDisk - size, size: len(v)}, nil
}

func (s *spool) write(v value) error {
	if s.file == nil {
		file, err := os.CreateTemp(s.store.dir, "answer-")
		if err != nil {
			return err
		}
		if err := os.Remove(file.Name()); err != nil {
			return errors.Join(err, file.Close())
		}
		s.file = file
	}
	_, err := s.file.WriteAt(v, s.onDisk)
	return err
}

// get returns a value that must not be changed.
func (s *spool) get(at slot) value { return s.getPart(at, 0, at.size) }

func (s *spool) getPart(at slot, offset, size int) value {
	if at.held != nil {
		return at.held[offset : offset+size]
	}
	v := make(value, size)
	if _, err := s.file.ReadAt(v, at.offset+int64(offset)); err != nil {
		s.err = fmt.Errorf("reading back a large answer: %w", err)
		return value("{}")
	}
	return v
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is wanted any more
		s.store.disk.Add(-s.reserved)
		s.file, s.reserved = nil, 0
	}
}
