package audit

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Report is what [Verify] found in one chain.
type Report struct {
	Chain string
	// First and Last number the entries that are kept.
	First, Last uint64
	// Faults says what is wrong, in the order of the log. One does not hide the next.
	Faults []string
}

const maxFaults = 20

func (r *Report) fault(format string, args ...any) {
	if len(r.Faults) < maxFaults {
		r.Faults = append(r.Faults, fmt.Sprintf(format, args...))
	} else if len(r.Faults) == maxFaults {
		r.Faults = append(r.Faults, "and more")
	}
}

// Heads returns a line for each chain in a folder. Whoever can rewrite a log can
// rewrite the head beside it, so these are for keeping on another machine.
func Heads(dir string) (string, error) {
	bases, err := existingChains(dir)
	var text strings.Builder
	for _, base := range bases {
		h, err := readHead(base)
		if err != nil {
			return "", err
		}
		fmt.Fprint(&text, filepath.Base(base), " ", h)
	}
	return text.String(), err
}

func existingChains(dir string) ([]string, error) {
	bases, err := chains(dir)
	if bases == nil && (err == nil || errors.Is(err, fs.ErrNotExist)) {
		err = fmt.Errorf("there is no audit log in %s", dir)
	}
	return bases, err
}

// parseWitness reads what Heads returned at any number of times, or a copy of audit.head.
func parseWitness(text string) (map[string][]link, error) {
	marks := map[string][]link{}
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		if strings.TrimSpace(line) == "" {
			continue
		}
		name, rest, _ := strings.Cut(line, headMark)
		name = cmp.Or(strings.TrimSpace(name), "audit")
		h, err := parseHead(headMark + rest)
		if err != nil || !chainFile().MatchString(name+".log") {
			return nil, fmt.Errorf(`line %d of the stored heads is not one that "audit head" prints`, i+1)
		}
		marks[name] = append(marks[name], h.last)
	}
	return marks, nil
}

// Verify checks each chain in a folder against its head, and against witness:
// what [Heads] returned earlier, or "". Daemons may write meanwhile.
func Verify(dir, witness string) ([]Report, error) {
	marks, err := parseWitness(witness)
	if err != nil {
		return nil, err
	}
	bases, err := existingChains(dir)
	if err != nil {
		return nil, err
	}
	for _, base := range bases {
		marks[filepath.Base(base)] = append(marks[filepath.Base(base)], link{}) // where every chain starts
	}
	var reports []Report
	for _, name := range slices.Sorted(maps.Keys(marks)) {
		report, err := verifyChain(filepath.Join(dir, name), marks[name])
		if err != nil {
			return nil, err
		}
		reports = append(reports, report)
	}
	return reports, nil
}

type verifier struct {
	Report
	at link
	// marks are places that the chain must pass through, in order.
	marks []link
}

func verifyChain(base string, witnessed []link) (Report, error) {
	// The head is read first: a daemon may append meanwhile, but only after it.
	h, headless := readHead(base)
	if errors.Is(headless, fs.ErrPermission) {
		return Report{}, headless
	}
	files, err := openSnapshot(base, h.before.seq)
	if err != nil {
		return Report{}, err
	}
	defer files.close()
	if now, _ := readHead(base); now.before != h.before {
		return verifyChain(base, witnessed) // the oldest file has just been dropped
	}

	v := verifier{Report: Report{Chain: filepath.Base(base), First: h.before.seq + 1}, at: h.before}
	if headless != nil {
		v.fault("%v", headless)
	}
	bySeq := func(a, b link) int { return cmp.Compare(a.seq, b.seq) }
	if newest := slices.MaxFunc(witnessed, bySeq); newest.seq > 0 && newest.seq < h.before.seq {
		v.fault("the stored head vouches for entry %d, and the log is kept from entry %d only: it proves nothing", newest.seq, v.First)
	}
	v.marks = slices.SortedFunc(slices.Values(append(witnessed, h.last)), bySeq)
	v.checkMarks()
	for _, f := range files {
		if err := v.file(f); err != nil {
			return Report{}, err
		}
	}
	if len(v.marks) > 0 {
		v.fault("%s.log ends at entry %d, and a head at entry %d: its tail was cut", base, v.at.seq, v.marks[len(v.marks)-1].seq)
	}
	v.Last = v.at.seq
	return v.Report, nil
}

func (v *verifier) file(f *os.File) error {
	number := 0
	for line, err := range forward(f, 0) {
		if err != nil {
			return err
		}
		// A last line may be in the middle of being written. If it was cut, the head tells.
		if !isWhole(line) && strings.HasSuffix(f.Name(), ".log") {
			break
		}
		number++
		body, claimed, ok := parseLine(line)
		switch {
		case !ok:
			v.fault("%s:%d: this is not a whole audit line", f.Name(), number)
			continue
		case claimed.seq != v.at.seq+1:
			v.fault("%s:%d: entry %d follows entry %d: lines were removed or reordered", f.Name(), number, claimed.seq, v.at.seq)
		case claimed != v.at.next(body):
			v.fault("%s:%d: entry %d does not match its hash: it was edited", f.Name(), number, claimed.seq)
		}
		v.at = claimed
		v.checkMarks()
	}
	return nil
}

func (v *verifier) checkMarks() {
	for ; len(v.marks) > 0 && v.marks[0].seq <= v.at.seq; v.marks = v.marks[1:] {
		if mark := v.marks[0]; mark.seq == v.at.seq && mark != v.at {
			v.fault("entry %d does not match a head: the log was rewritten", mark.seq)
		}
	}
}
