package audit

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// head is both ends of a chain: the place before its oldest kept line, and its
// last line that is known to be on disk.
type head struct{ before, last link }

// The head has a fixed size and is overwritten in place, which a full disk allows.
const headMark = "fleetmcp-audit"

func (h head) String() string {
	return fmt.Sprintf(headMark+" 1 %020d %x %020d %x\n", h.before.seq, h.before.hash, h.last.seq, h.last.hash)
}

func parseHead(text string) (h head, err error) {
	var before, last string
	_, err = fmt.Sscanf(text, headMark+" 1 %d %s %d %s", &h.before.seq, &before, &h.last.seq, &last)
	var beforeOK, lastOK bool
	h.before, beforeOK = parseLink(h.before.seq, before)
	h.last, lastOK = parseLink(h.last.seq, last)
	if err != nil || !beforeOK || !lastOK {
		return head{}, errors.New("not the head of an audit log")
	}
	return h, nil
}

func readHead(base string) (head, error) {
	text, err := os.ReadFile(base + ".head")
	if err != nil {
		return head{}, err
	}
	h, err := parseHead(string(text))
	if err != nil {
		return head{}, fmt.Errorf("%s.head: %w", base, err)
	}
	return h, nil
}

var chainFile = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(audit(?:-\d+)?)\.(?:head|log|log\.\d+)$`) })

// chains lists the chains in a folder, each by its path without ".log".
func chains(dir string) (bases []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if match := chainFile().FindStringSubmatch(entry.Name()); match != nil {
			bases = append(bases, filepath.Join(dir, match[1]))
		}
	}
	slices.Sort(bases)
	return slices.Compact(bases), err
}

// fullFiles lists a chain's full files that end after the given line, oldest first.
func fullFiles(base string, after uint64) (paths []string) {
	entries, _ := os.ReadDir(filepath.Dir(base))
	for _, entry := range entries {
		digits, ours := strings.CutPrefix(entry.Name(), filepath.Base(base)+".log.")
		if seq, err := strconv.ParseUint(digits, 10, 64); ours && err == nil && seq > after {
			paths = append(paths, filepath.Join(filepath.Dir(base), entry.Name()))
		}
	}
	return paths
}

// snapshot is a chain's files, oldest first, held open so that rotation cannot disturb a reader.
type snapshot []*os.File

// openSnapshot opens the files that have lines after the given one.
func openSnapshot(base string, after uint64) (snapshot, error) {
	for {
		var s snapshot
		full := fullFiles(base, after)
		for _, path := range append(full, base+".log") {
			if f, err := os.Open(path); err == nil {
				s = append(s, f)
			} else if !errors.Is(err, fs.ErrNotExist) { // a missing file's lines are missed by number
				s.close()
				return nil, err
			}
		}
		if slices.Equal(full, fullFiles(base, after)) {
			return s, nil
		}
		s.close()
	}
}

func (s snapshot) close() {
	for _, f := range s {
		f.Close()
	}
}

// forward yields the lines of f from an offset, each with its line end, which the last may lack.
func forward(f *os.File, offset int64) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for reader := bufio.NewReader(io.NewSectionReader(f, offset, 1<<62)); ; {
			line, err := reader.ReadBytes('\n')
			if errors.Is(err, io.EOF) {
				_ = len(line) > 0 && yield(line, nil)
				return
			}
			if !yield(line, err) || err != nil {
				return
			}
		}
	}
}

// backward is forward for the first size bytes of f, from the last line to the first.
func backward(f *os.File, size int64) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for held := []byte(nil); size > 0 || len(held) > 0; {
			start := 1 + bytes.LastIndexByte(held[:max(0, len(held)-1)], '\n')
			if start > 0 || size == 0 {
				if !yield(held[start:], nil) {
					return
				}
				held = held[:start]
				continue
			}
			more := make([]byte, min(size, int64(len(held))+32<<10))
			size -= int64(len(more))
			if _, err := f.ReadAt(more, size); err != nil {
				yield(nil, err)
				return
			}
			held = slices.Concat(more, held)
		}
	}
}

func isWhole(line []byte) bool { return bytes.HasSuffix(line, []byte("\n")) }

// ending is how a file ends.
type ending struct {
	last  link  // of its last audit line
	whole int64 // bytes up to its last line end
	rest  int64 // bytes of an unfinished line after that
}

func endingOf(f *os.File) (e ending, err error) {
	info, err := f.Stat()
	if err != nil {
		return e, err
	}
	e.whole = info.Size()
	for line, err := range backward(f, info.Size()) {
		if err != nil {
			return e, err
		}
		if !isWhole(line) {
			e.rest = int64(len(line))
			e.whole -= e.rest
		} else if _, place, ok := parseLine(line); ok {
			e.last = place
			break
		}
	}
	return e, nil
}
