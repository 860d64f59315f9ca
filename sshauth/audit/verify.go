package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Chains lists the chains in a folder, each by its path without ".log".
func Chains(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var chains []string
	for _, entry := range entries {
		name, _, _ := strings.Cut(entry.Name(), ".")
		if base := filepath.Join(dir, name); strings.HasPrefix(name, "audit") && !slices.Contains(chains, base) {
			chains = append(chains, base)
		}
	}
	return chains, err
}

// Files lists a chain's files, oldest first.
func Files(chain string) []string { return append(rotatedFiles(chain), chain+".log") }

// Verify checks a chain against its head, and returns how many lines it has.
// Whoever can rewrite the log can rewrite the head beside it, so witness may
// name an earlier copy of the head that was kept on another machine.
func Verify(chain, witness string) (lines uint64, err error) {
	// The head is read first: a daemon may append meanwhile, but only after it.
	h, err := readHead(chain + ".head")
	if err != nil {
		return 0, err
	}
	marks := []link{h.last}
	if witness != "" {
		w, err := readHead(witness)
		if err != nil {
			return 0, err
		}
		if w.last.seq < h.before.seq {
			return 0, fmt.Errorf("%s vouches for line %d, and the log is kept from line %d only", witness, w.last.seq, h.before.seq+1)
		}
		marks = append(marks, w.last)
	}
	v := verifier{at: h.before, start: h.before, marks: marks}
	if err := v.checkMarks(); err != nil {
		return 0, err
	}
	for _, path := range Files(chain) {
		if err := v.file(path); err != nil {
			return 0, err
		}
	}
	for _, mark := range marks {
		if mark.seq > v.at.seq {
			return 0, fmt.Errorf("%s.log ends at entry %d, and the head at entry %d: its tail was cut", chain, v.at.seq, mark.seq)
		}
	}
	return v.at.seq - h.before.seq, nil
}

func readHead(path string) (head, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return head{}, err
	}
	h, err := parseHead(text)
	if err != nil {
		return head{}, fmt.Errorf("%s: %w", path, err)
	}
	return h, nil
}

type verifier struct {
	start, at link
	// marks are places that the chain must pass through.
	marks []link
}

func (v *verifier) file(path string) error {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // its lines are missed by number
	} else if err != nil {
		return err
	}
	defer f.Close()
	number := 0
	return eachLine(f, func(line []byte) error {
		number++
		if err := v.line(line); err != nil {
			return fmt.Errorf("%s:%d: %w", path, number, err)
		}
		return nil
	})
}

func (v *verifier) line(line []byte) error {
	body, claimed, ok := parseLine(line)
	switch {
	case !ok:
		return errors.New("this is not a whole audit line")
	case v.at == v.start && claimed.seq <= v.start.seq && v.start.seq > 0:
		return nil // of a file whose removal was interrupted
	case claimed.seq != v.at.seq+1:
		return fmt.Errorf("entry %d follows entry %d: lines were removed or reordered", claimed.seq, v.at.seq)
	case claimed != v.at.next(body):
		return fmt.Errorf("entry %d does not match its hash: it was edited", claimed.seq)
	}
	v.at = claimed
	return v.checkMarks()
}

func (v *verifier) checkMarks() error {
	for _, mark := range v.marks {
		if mark.seq == v.at.seq && mark != v.at {
			return fmt.Errorf("entry %d does not match the head: the log was rewritten", mark.seq)
		}
	}
	return nil
}
