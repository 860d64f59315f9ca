package inventory

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// MaxExpansion is the most names that the ranges of one selector may stand for.
const MaxExpansion = 100_000

// maxDigits is the length of the longest number that can bound a range.
const maxDigits = 18

// Compare orders names as people do: web-2 comes before web-10.
func Compare(a, b string) int {
	x, y := a, b
	for x != "" && y != "" {
		if !isDigit(x[0]) || !isDigit(y[0]) {
			if x[0] != y[0] {
				return cmp.Compare(x[0], y[0])
			}
			x, y = x[1:], y[1:]
			continue
		}
		var m, n string
		m, x = cutNumber(x)
		n, y = cutNumber(y)
		if order := compareDigits(m, n); order != 0 {
			return order
		}
	}
	return cmp.Or(cmp.Compare(len(x), len(y)), strings.Compare(a, b))
}

// cutNumber splits s after its first digits, and drops their leading zeros.
func cutNumber(s string) (number, rest string) {
	start := 0
	for start < len(s) && s[start] == '0' {
		start++
	}
	end := start
	for end < len(s) && isDigit(s[end]) {
		end++
	}
	return s[start:end], s[end:]
}

func compareDigits(a, b string) int {
	if len(a) != len(b) {
		return len(a) - len(b)
	}
	return strings.Compare(a, b)
}

// Fold writes names as a short selector that matches exactly them, such as
// "db-1,web-[01-20,31]" or "r[1-2]-n[1-4]". Their order does not matter.
func Fold(names []string) string {
	if len(names) == 1 {
		return names[0]
	}
	open := make([]folding, len(names))
	for i, name := range names {
		open[i] = folding{head: name, first: name}
	}
	var done []folding
	for len(open) > 0 {
		open, done = foldLastNumber(open, done)
	}
	slices.SortFunc(done, func(a, b folding) int { return Compare(a.first, b.first) })
	terms := make([]string, len(done))
	for i, f := range done {
		terms[i] = f.head + f.tail
	}
	return strings.Join(slices.Compact(terms), ",")
}

// Except returns a selector for the hosts of selector that are not in names.
func Except(selector string, names []string) string {
	if len(names) == 0 {
		return selector
	}
	return selector + ",!" + strings.Join(splitOutsideBrackets(Fold(names), ','), ",!")
}

// A folding is a term that is being folded from the right.
type folding struct {
	head, tail string // the part still to fold, and the folded part
	first      string // the least name that the term matches
}

// foldLastNumber joins the terms that differ only in the last number of their
// heads. Terms whose heads have no number move to done.
func foldLastNumber(open, done []folding) (stillOpen, nowDone []folding) {
	type shape struct{ before, after, tail string }
	type member struct{ number, first string }
	var shapes []shape
	var members [][]member
	index := map[shape]int{}
	at := -1
	for _, f := range open {
		end := len(f.head)
		for end > 0 && !isDigit(f.head[end-1]) {
			end--
		}
		start := end
		for start > 0 && isDigit(f.head[start-1]) {
			start--
		}
		if start == end {
			done = append(done, f)
			continue
		}
		if s := (shape{f.head[:start], f.head[end:], f.tail}); at < 0 || shapes[at] != s {
			var known bool
			if at, known = index[s]; !known {
				at, index[s] = len(shapes), len(shapes)
				shapes, members = append(shapes, s), append(members, nil)
			}
		}
		members[at] = append(members[at], member{f.head[start:end], f.first})
	}
	for i, s := range shapes {
		slices.SortFunc(members[i], func(a, b member) int { return compareDigits(a.number, b.number) })
		numbers := make([]string, len(members[i]))
		for j, m := range members[i] {
			numbers[j] = m.number
		}
		stillOpen = append(stillOpen, folding{s.before, foldNumbers(slices.Compact(numbers)) + s.after + s.tail, members[i][0].first})
	}
	return stillOpen, done
}

// foldNumbers writes sorted numbers as "[01-20,31]".
func foldNumbers(numbers []string) string {
	if len(numbers) == 1 {
		return numbers[0]
	}
	var runs []string
	for len(numbers) > 0 {
		run, n := numbers[0], 1
		if low, ok := parseBound(run); ok {
			var buf [maxDigits + 1]byte
			for n < len(numbers) && len(numbers[n]) <= maxDigits && numbers[n] == string(appendPadded(buf[:0], low+n, len(run))) {
				n++
			}
		}
		if n > 1 {
			run += "-" + numbers[n-1]
		}
		runs, numbers = append(runs, run), numbers[n:]
	}
	return "[" + strings.Join(runs, ",") + "]"
}

func parseBound(digits string) (n int, ok bool) {
	n, err := strconv.Atoi(digits)
	return n, err == nil && len(digits) <= maxDigits && allDigits(digits)
}

func allDigits(s string) bool {
	return s != "" && strings.TrimLeft(s, "0123456789") == ""
}

func appendPadded(dst []byte, n, width int) []byte {
	for rest := n / 10; width > 1; width, rest = width-1, rest/10 {
		if rest == 0 {
			dst = append(dst, '0')
		}
	}
	return strconv.AppendInt(dst, int64(n), 10)
}

// Expand is the inverse of Fold: it lists the names in a union of names and ranges.
func Expand(folded string) ([]string, error) {
	if folded == "" {
		return nil, nil
	}
	var names []string
	for _, term := range splitOutsideBrackets(folded, ',') {
		more, err := expandTerm(term, MaxExpansion-len(names))
		if err != nil {
			return nil, err
		}
		names = append(names, more...)
	}
	for _, name := range names {
		if err := ValidName(name); err != nil {
			return nil, err
		}
	}
	return names, nil
}

// expandTerm replaces each range in term by its numbers, and gives up past most names.
func expandTerm(term string, most int) ([]string, error) {
	names := []string{""}
	for rest := term; ; {
		text, afterOpen, opened := strings.Cut(rest, "[")
		list, afterClose, closed := strings.Cut(afterOpen, "]")
		if opened != closed || strings.Contains(text, "]") {
			return nil, fmt.Errorf("%.80q has an unmatched bracket; write a range as web-[01-20,31]", term)
		}
		numbers := []string{""}
		if opened {
			var err error
			if numbers, err = expandNumbers(list, most/len(names)); err != nil {
				return nil, fmt.Errorf("%.80q: %w", term, err)
			}
		}
		longer := make([]string, 0, len(names)*len(numbers))
		for _, name := range names {
			for _, number := range numbers {
				if len(name)+len(text)+len(number) > maxAddress {
					return nil, fmt.Errorf("%.40q... is longer than any host's name or address", term)
				}
				longer = append(longer, name+text+number)
			}
		}
		if names, rest = longer, afterClose; rest == "" {
			return names, nil
		}
	}
}

func expandNumbers(list string, most int) ([]string, error) {
	var numbers []string
	for item := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(item), "-")
		low, lowOK := parseBound(from)
		high, highOK := parseBound(to)
		switch {
		case !isRange && allDigits(from):
			high = low
		case !lowOK || !highOK:
			return nil, fmt.Errorf("%.40q is not a number or a range; write a range as web-[01-20,31]", item)
		case low > high:
			return nil, fmt.Errorf("range %s runs backwards; write %s-%s", item, to, from)
		case to != string(appendPadded(nil, high, len(from))):
			return nil, fmt.Errorf("the ends of range %s are padded differently; give both the same number of digits", item)
		}
		if high-low >= most-len(numbers) {
			return nil, fmt.Errorf("ranges stand for more than %d names; use a glob or a label", MaxExpansion)
		}
		numbers = append(numbers, from)
		for i := range high - low {
			numbers = append(numbers, string(appendPadded(nil, low+i+1, len(from))))
		}
	}
	return numbers, nil
}

func splitOutsideBrackets(s string, separator byte) []string {
	var parts []string
	start, inside := 0, false
	for i := range len(s) {
		switch c := s[i]; {
		case c == '[' || c == ']':
			inside = c == '['
		case c == separator && !inside:
			parts, start = append(parts, s[start:i]), i+1
		}
	}
	return append(parts, s[start:])
}
