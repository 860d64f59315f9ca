package audit

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/gofrs/flock"

	"fleetmcp/sshauth/owner"
	"fleetmcp/sshauth/rawio"
)

const maxChains = 256

// chain is the files of one writer.
type chain struct {
	// dir confines root, which may be writing in the folder of a lesser account.
	dir      *os.Root
	name     string // without .log
	lock     *flock.Flock
	file     *os.File
	headFile *os.File
	size     int64
	last     link // written, and perhaps not on disk yet
	head     head
	// damage says what was wrong when it was opened.
	damage string
}

// openChain takes the first chain that no other process writes.
func openChain(path string) (_ *chain, err error) {
	if err := makeDir(path); err != nil {
		return nil, err
	}
	c := new(chain)
	if c.dir, err = os.OpenRoot(path); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = c.release()
		}
	}()
	for n := 1; n <= maxChains; n++ {
		c.name = strings.TrimSuffix(fmt.Sprintf("audit-%d", n), "-1")
		if taken, err := c.tryLock(); err != nil {
			return nil, err
		} else if taken {
			if err := c.open(); err != nil {
				return nil, err
			}
			return c, nil
		}
	}
	return nil, fmt.Errorf("more than %d processes write to %s", maxChains, path)
}

// makeDir makes a log's folder. One that root makes belongs to the owner of the folder above.
func makeDir(path string) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if err := os.MkdirAll(path, 0o700); err != nil || os.Geteuid() != 0 {
		return err
	}
	above, err := os.Stat(filepath.Dir(path))
	if err != nil {
		return err
	}
	dir, err := os.OpenInRoot(filepath.Dir(path), filepath.Base(path))
	if err != nil {
		return err
	}
	_ = owner.Copy(dir, above) // where even root may not, the folder is still root's to write
	return dir.Close()
}

func (c *chain) base() string { return filepath.Join(c.dir.Name(), c.name) }

func (c *chain) tryLock() (bool, error) {
	f, err := c.create(".lock", 0)
	if err != nil {
		return false, err
	}
	f.Close()
	c.lock = flock.New(c.base()+".lock", flock.SetFlag(os.O_RDWR))
	return c.lock.TryLock()
}

// create opens one of the chain's files. One that root makes belongs to the folder's owner.
func (c *chain) create(suffix string, flag int) (*os.File, error) {
	f, err := c.dir.OpenFile(c.name+suffix, flag|os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return c.dir.OpenFile(c.name+suffix, flag|os.O_RDWR, 0)
	} else if err != nil {
		return nil, fmt.Errorf("in %s: %w", c.dir.Name(), err)
	}
	if err := c.settle(f); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// settle gives a new file its owner, and puts its name on disk.
func (c *chain) settle(f *os.File) error {
	dir, err := c.dir.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	if info, err := dir.Stat(); err == nil && os.Geteuid() == 0 {
		_ = owner.Copy(f, info) // where even root may not, the file is still root's to write
	}
	if runtime.GOOS == "windows" {
		return nil
	}
	return dir.Sync()
}

// open finds the end of the chain. It never hides damage: where the head is
// ahead of the file, the chain goes on from the head, and the gap stays.
func (c *chain) open() (err error) {
	if c.headFile, err = c.create(".head", 0); err != nil {
		return err
	}
	if c.file, err = c.create(".log", os.O_APPEND); err != nil {
		return err
	}
	text, err := io.ReadAll(c.headFile)
	if err != nil {
		return err
	}
	end, err := endingOf(c.file)
	if full := fullFiles(c.base(), 0); err == nil && end.last.seq == 0 && full != nil {
		end.last, err = c.lastOf(full[len(full)-1])
	}
	if err != nil {
		return err
	}

	c.head, err = parseHead(string(text))
	switch c.last, c.size = c.head.last, end.whole; {
	case err != nil && (len(text) > 0 || end.last.seq > 0):
		c.damage = "the head was missing or damaged"
	case end.last.seq < c.last.seq:
		c.damage = fmt.Sprintf("the log ended at entry %d, and its head at entry %d", end.last.seq, c.last.seq)
	case end.last.seq == c.last.seq && end.last != c.last:
		c.damage = fmt.Sprintf("entry %d did not match the head", c.last.seq)
	case end.rest > 0: // after a crash
		c.damage = fmt.Sprintf("%d bytes of an unfinished line were dropped", end.rest)
	}
	if end.last.seq > c.last.seq {
		c.last = end.last
	}
	return errors.Join(c.file.Truncate(c.size), c.saveHead())
}

func (c *chain) lastOf(path string) (link, error) {
	f, err := c.dir.Open(filepath.Base(path))
	if err != nil {
		return link{}, err
	}
	defer f.Close()
	end, err := endingOf(f)
	return end.last, err
}

// inPlace reports whether the file that is being written is still the log, and
// as it was left. After rm or logrotate, lines would go where nobody finds them.
func (c *chain) inPlace() bool {
	named, err := os.Stat(c.base() + ".log")
	held, _ := c.file.Stat()
	return err == nil && os.SameFile(named, held) && named.Size() == c.size
}

func (c *chain) write(line []byte, next link) error {
	if _, err := rawio.Over(c.file).Write(line); err != nil {
		return errors.Join(err, c.file.Truncate(c.size))
	}
	c.size += int64(len(line))
	c.last = next
	return nil
}

func (c *chain) saveHead() error {
	_, err := c.headFile.WriteAt([]byte(c.head.String()), 0)
	return err
}

// vouch moves the head to a line that is on disk. Were it ever ahead of the
// disk, a power cut would look like tampering.
func (c *chain) vouch(synced link) error {
	if synced.seq <= c.head.last.seq {
		return nil
	}
	c.head.last = synced
	return c.saveHead()
}

func (c *chain) sync() error {
	if err := c.file.Sync(); err != nil {
		return err
	}
	return errors.Join(c.vouch(c.last), c.headFile.Sync())
}

// rotate starts a new file, and drops the oldest ones beyond keep.
func (c *chain) rotate(keep int) error {
	if err := c.sync(); err != nil {
		return err
	}
	current, full := c.name+".log", fmt.Sprintf("%s.log.%020d", c.name, c.last.seq)
	if err := c.dir.Rename(current, full); err != nil {
		return err
	}
	next, err := c.create(".log", os.O_APPEND)
	if err != nil {
		return errors.Join(err, c.dir.Rename(full, current))
	}
	c.file.Close()
	c.file, c.size = next, 0

	paths := fullFiles(c.base(), 0)
	for _, path := range paths[:max(0, len(paths)-keep)] {
		if err := c.drop(path); err != nil {
			return err
		}
	}
	return nil
}

// drop moves the start of the chain past a file, and then removes it.
func (c *chain) drop(path string) error {
	last, err := c.lastOf(path)
	if err != nil {
		return err
	}
	if last.seq > c.head.before.seq {
		c.head.before = last
	}
	if err := errors.Join(c.saveHead(), c.headFile.Sync()); err != nil {
		return err
	}
	return c.dir.Remove(filepath.Base(path))
}

func (c *chain) close() error { return errors.Join(c.sync(), c.release()) }

func (c *chain) release() error {
	err := errors.Join(c.file.Close(), c.headFile.Close(), c.dir.Close())
	if c.lock != nil {
		err = errors.Join(err, c.lock.Unlock())
	}
	return err
}
