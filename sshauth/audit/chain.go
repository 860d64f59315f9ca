package audit

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"
)

const maxChains = 256

// head is both ends of a chain: the place before its oldest kept line, and its last line.
type head struct{ before, last link }

// The head has a fixed size and is overwritten in place, which a full disk allows.
const headFormat = "fleetmcp-audit 1 %020d %x %020d %x\n"

func (h head) String() string {
	return fmt.Sprintf(headFormat, h.before.seq, h.before.hash, h.last.seq, h.last.hash)
}

func parseHead(text []byte) (h head, err error) {
	var before, last string
	_, err = fmt.Sscanf(string(text), "fleetmcp-audit 1 %d %s %d %s", &h.before.seq, &before, &h.last.seq, &last)
	var beforeOK, lastOK bool
	h.before, beforeOK = parseLink(h.before.seq, before)
	h.last, lastOK = parseLink(h.last.seq, last)
	if err != nil || !beforeOK || !lastOK {
		return head{}, errors.New("not the head of an audit log")
	}
	return h, nil
}

// chain is the files of one writer.
type chain struct {
	base     string // the path without .log
	lock     *flock.Flock
	file     *os.File
	headFile *os.File
	size     int64
	head     head
	// damage says what was wrong when it was opened.
	damage string
}

// openChain takes the first chain that no other process writes.
func openChain(dir string) (*chain, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	for n := 1; n <= maxChains; n++ {
		c := &chain{base: filepath.Join(dir, strings.TrimSuffix(fmt.Sprintf("audit-%d", n), "-1"))}
		c.lock = flock.New(c.base + ".lock")
		if taken, err := c.lock.TryLock(); err != nil {
			return nil, err
		} else if !taken {
			continue
		}
		if err := c.open(); err != nil {
			c.headFile.Close()
			c.file.Close()
			return nil, errors.Join(err, c.lock.Unlock())
		}
		return c, nil
	}
	return nil, fmt.Errorf("more than %d processes write to %s", maxChains, dir)
}

// open finds the end of the chain. It never hides damage: where the head is
// ahead of the file, the chain goes on from the head, and the gap stays.
func (c *chain) open() (err error) {
	if c.headFile, err = os.OpenFile(c.base+".head", os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return err
	}
	if c.file, err = os.OpenFile(c.base+".log", os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return err
	}
	text, err := io.ReadAll(c.headFile)
	if err != nil {
		return err
	}
	end, size, err := lastLine(c.file)
	if err != nil {
		return err
	}
	if c.head, err = parseHead(text); err != nil && (len(text) > 0 || size > 0) {
		c.damage = "the head was missing or damaged"
	}
	if end.seq > c.head.last.seq {
		c.head.last = end
	} else if end != c.head.last && size > 0 {
		c.damage = fmt.Sprintf("the log ended at line %d, and its head at line %d", end.seq, c.head.last.seq)
	}
	// A crash or a full disk may have left half a line.
	if info, err := c.file.Stat(); err == nil && info.Size() > size {
		c.damage = cmp.Or(c.damage, fmt.Sprintf("%d bytes of an unfinished line were dropped", info.Size()-size))
	}
	c.size = size
	return errors.Join(c.file.Truncate(size), c.saveHead())
}

// lastLine returns the place of a file's last whole line, and where that line ends.
func lastLine(f *os.File) (end link, size int64, err error) {
	const window = 16 << 20 // more than any line
	info, err := f.Stat()
	if err != nil {
		return end, 0, err
	}
	size = max(0, info.Size()-window)
	var last []byte
	err = eachLine(io.NewSectionReader(f, size, window), func(line []byte) error {
		if line[len(line)-1] == '\n' {
			last, size = line, size+int64(len(line))
		}
		return nil
	})
	_, end, _ = parseLine(last)
	return end, size, err
}

// eachLine passes each line with its line end, which the last may lack.
func eachLine(r io.Reader, use func(line []byte) error) error {
	for reader := bufio.NewReaderSize(r, 64<<10); ; {
		line, err := reader.ReadBytes('\n')
		if len(line) > 0 {
			if err := use(line); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (c *chain) write(line []byte, next link) error {
	if _, err := c.file.Write(line); err != nil {
		return errors.Join(err, c.file.Truncate(c.size))
	}
	c.size += int64(len(line))
	c.head.last = next
	return nil
}

func (c *chain) saveHead() error {
	_, err := c.headFile.WriteAt([]byte(c.head.String()), 0)
	return err
}

// rotate starts a new file, and drops the oldest ones beyond keep.
func (c *chain) rotate(keep int) error {
	if err := errors.Join(c.file.Sync(), c.saveHead(), c.headFile.Sync()); err != nil {
		return err
	}
	full := fmt.Sprintf("%s.log.%020d", c.base, c.head.last.seq)
	if err := os.Rename(c.base+".log", full); err != nil {
		return err
	}
	next, err := os.OpenFile(c.base+".log", os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return errors.Join(err, os.Rename(full, c.base+".log"))
	}
	c.file.Close()
	c.file, c.size = next, 0

	rotated := rotatedFiles(c.base)
	for _, path := range rotated[:max(0, len(rotated)-keep)] {
		if err := c.drop(path); err != nil {
			return err
		}
	}
	return nil
}

// drop moves the start of the chain past a file, and then removes it.
func (c *chain) drop(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if c.head.before, _, err = lastLine(f); err != nil {
		return err
	}
	if err := errors.Join(c.saveHead(), c.headFile.Sync()); err != nil {
		return err
	}
	return os.Remove(path)
}

// rotatedFiles lists a chain's full files, oldest first.
func rotatedFiles(base string) []string {
	entries, _ := os.ReadDir(filepath.Dir(base))
	var paths []string
	for _, entry := range entries {
		if seq, ok := strings.CutPrefix(entry.Name(), filepath.Base(base)+".log."); ok && strings.Trim(seq, "0123456789") == "" {
			paths = append(paths, filepath.Join(filepath.Dir(base), entry.Name()))
		}
	}
	slices.Sort(paths)
	return paths
}

func (c *chain) close() error {
	return errors.Join(c.saveHead(), c.file.Close(), c.headFile.Close(), c.lock.Unlock())
}
