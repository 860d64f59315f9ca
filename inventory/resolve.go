package inventory

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"fleetmcp/inventory/nearest"
)

// Resolve returns the hosts that s selects, in their given order. It serves
// calls, where a slip must not pass for a choice: it fails if any term matches
// no host, or if no host is left. A word that is one host's name is not taken
// for another's address.
func (s Selector) Resolve(hosts []*Host) ([]*Host, error) {
	if len(hosts) == 0 {
		return nil, errors.New("there are no hosts to select from; add one, or ask for a grant on one")
	}
	plain := s.Plain()
	if plain {
		if i := slices.IndexFunc(hosts, func(h *Host) bool { return h.Name == s.text }); i >= 0 {
			return []*Host{hosts[i]}, nil
		}
	}
	fleet := lookup{hosts: hosts}
	included, excluded := make([]bool, len(hosts)), make([]bool, len(hosts))
	for _, c := range s.clauses {
		found, err := fleet.clause(c)
		if err != nil {
			return nil, err
		}
		marks := included
		if c.excludes {
			marks = excluded
		}
		for _, i := range found {
			marks[i] = true
		}
	}
	selected := make([]*Host, 0, len(hosts))
	for i, h := range hosts {
		if included[i] && !excluded[i] {
			selected = append(selected, h)
		}
	}
	switch {
	case len(selected) == 0:
		return nil, fmt.Errorf("%.80q leaves no host, though each of its terms matches some; loosen its '&' or '!'", s.text)
	case plain && len(selected) > 1:
		return nil, fmt.Errorf("%q is the address of %.200s; give a name, or the address with its port", s.text, Fold(Names(selected)))
	}
	return selected, nil
}

// A lookup finds hosts by their position. It indexes them when it first meets
// a name, so that a long list of names costs no more than one pass.
type lookup struct {
	hosts  []*Host
	byWord map[string][]int
}

func (l *lookup) clause(c clause) ([]int, error) {
	var common []int
	for n := range c.terms {
		t := &c.terms[n]
		found := l.term(t)
		if len(found) == 0 {
			return nil, l.noMatch(t)
		}
		if n == 0 {
			common = found
			continue
		}
		in := make([]bool, len(l.hosts))
		for _, i := range found {
			in[i] = true
		}
		common = slices.DeleteFunc(common, func(i int) bool { return in[i] == t.negated })
	}
	return common, nil
}

func (l *lookup) term(t *term) (found []int) {
	if t.kind != termNames {
		for i, h := range l.hosts {
			if t.matches(h) {
				found = append(found, i)
			}
		}
		return found
	}
	if l.byWord == nil {
		l.index()
	}
	for _, word := range t.words {
		found = append(found, l.byWord[word]...)
	}
	return found
}

func (l *lookup) index() {
	l.byWord = make(map[string][]int, 2*len(l.hosts))
	for i, h := range l.hosts {
		if h.Address != "" {
			for _, word := range [...]string{h.Address, hostPart(h.Address)} {
				l.byWord[word] = append(l.byWord[word], i)
			}
		}
	}
	for i, h := range l.hosts {
		l.byWord[h.Name] = []int{i}
	}
}

func (l *lookup) noMatch(t *term) error {
	if t.kind != termLabel {
		near := nearest.Word(t.words[0], Names(l.hosts))
		return fmt.Errorf("no host matches %.80q; the nearest name is %q", t.text, near)
	}
	var labels []string
	for _, h := range l.hosts {
		if len(h.Labels) > 0 {
			labels = append(labels, strings.Split(h.Labels.String(), ",")...)
		}
	}
	if len(labels) == 0 {
		return fmt.Errorf("no host matches %q, as no host has a label; select by name", t.text)
	}
	slices.Sort(labels)
	return fmt.Errorf("no host matches %q; the nearest label is %q", t.text, nearest.Word(t.text, slices.Compact(labels)))
}
