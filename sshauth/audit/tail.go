package audit

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/go-json-experiment/json"
)

// Reader reads the end of every chain in a folder, and then what is added, in
// order of time. It checks nothing, and skips what is not an audit line.
type Reader struct {
	dir     string
	keep    func(*Line) bool
	cursors map[string]*cursor
}

// cursor is how far one chain has been read.
type cursor struct {
	seq    uint64
	file   fs.FileInfo
	offset int64
}

// Tail returns the last n lines that keep accepts, and a reader of later ones.
func Tail(dir string, n int, keep func(*Line) bool) ([]*Line, *Reader, error) {
	r := &Reader{dir, keep, map[string]*cursor{}}
	bases, err := existingChains(dir)
	if err != nil {
		return nil, nil, err
	}
	var lines []*Line
	for _, base := range bases {
		last, err := r.last(base, n)
		if err != nil {
			return nil, nil, err
		}
		lines = append(lines, last...)
	}
	return byTime(lines)[max(0, len(lines)-n):], r, nil
}

func (r *Reader) last(base string, n int) (lines []*Line, err error) {
	h, _ := readHead(base) // without one, every file is read
	files, err := openSnapshot(base, h.before.seq)
	if err != nil {
		return nil, err
	}
	defer files.close()
	defer func() { slices.Reverse(lines) }()
	at := new(cursor)
	r.cursors[base] = at
	for _, f := range slices.Backward(files) {
		end, err := endingOf(f)
		if err == nil && at.seq == 0 {
			at.seq, at.offset = end.last.seq, end.whole
			at.file, err = f.Stat()
		}
		if err != nil {
			return nil, err
		}
		for text, err := range backward(f, end.whole) {
			if err != nil || len(lines) >= n {
				return lines, err
			}
			if line := decode(text); line != nil && r.keep(line) {
				lines = append(lines, line)
			}
		}
	}
	return lines, nil
}

// More returns the lines that were added since the last call, across rotations.
func (r *Reader) More() (lines []*Line, err error) {
	bases, err := chains(r.dir)
	for _, base := range bases {
		if r.cursors[base] == nil {
			r.cursors[base] = new(cursor)
		}
		at := r.cursors[base]
		files, unreadable := openSnapshot(base, at.seq)
		for _, f := range files {
			unreadable = errors.Join(unreadable, at.read(f, func(line *Line) {
				if r.keep(line) {
					lines = append(lines, line)
				}
			}))
		}
		files.close()
		err = errors.Join(err, unreadable)
	}
	return byTime(lines), err
}

func (c *cursor) read(f *os.File, use func(*Line)) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if !os.SameFile(c.file, info) || info.Size() < c.offset {
		c.file, c.offset = info, 0
	}
	for text, err := range forward(f, c.offset) {
		if err != nil || !isWhole(text) {
			return err
		}
		c.offset += int64(len(text))
		if line := decode(text); line != nil {
			c.seq = line.Seq
			use(line)
		}
	}
	return nil
}

func decode(text []byte) *Line {
	line := &Line{Text: string(text)}
	if json.Unmarshal(text, line) != nil || line.Seq == 0 {
		return nil
	}
	return line
}

func byTime(lines []*Line) []*Line {
	slices.SortStableFunc(lines, func(a, b *Line) int { return a.Time.Compare(b.Time) })
	return lines
}
