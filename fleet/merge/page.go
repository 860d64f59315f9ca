package merge

import (
	"slices"
	"strconv"
)

const (
	// MinBudget is the least budget; a smaller one is taken for it.
	MinBudget = 2000
	// MaxPage bounds a page of a fleet's answer when the budget is lifted.
	// Sending one takes several times as much memory.
	MaxPage = 16 << 20

	// frameBytes is kept free for the counts, the lists' names and the Rest.
	frameBytes = 600
	// leastItem is the least to which an item is shortened.
	leastItem = 500
	// errorShare is how many times as much of a full page errors get as each other list.
	errorShare = 8
)

// An entry is an item that has a place on a page.
type entry struct {
	item value
	// elastic says that the item is shortened if the page is full.
	elastic bool
}

// A sheet is a page being filled.
type sheet struct {
	room, free int
	// whole forbids shortening: an item that does not fit waits for the next page.
	whole   bool
	elastic []*entry
}

// place finds room for an item. One that would crowd out the others, and one
// that gives way, is promised only a tenth of the page.
func (s *sheet) place(item value, givesWay bool) (e *entry, cost int) {
	e, cost = &entry{item: item}, len(item)+1
	if least := max(s.room/10, leastItem); !s.whole && cost > least && (givesWay || cost > s.room/3) {
		e.elastic, cost = true, least
	}
	if cost > s.free && s.free < s.room {
		return nil, 0
	}
	if s.free -= cost; e.elastic {
		s.elastic = append(s.elastic, e)
	}
	return e, cost
}

// settle shares what is free among the elastic items, and reports whether any was shortened.
func (s *sheet) settle() (shortened bool) {
	free := s.free + len(s.elastic)*max(s.room/10, leastItem)
	slices.SortStableFunc(s.elastic, func(a, b *entry) int { return len(a.item) - len(b.item) })
	for i, e := range s.elastic {
		if share := free/(len(s.elastic)-i) - 1; len(e.item) > share {
			e.item, shortened = shorten(e.item, share), true
		}
		free -= len(e.item) + 1
	}
	return shortened
}

// shorten cuts an item down to room, and says so in it. Of a group it cuts the
// result, so that the result's short fields stay.
func shorten(item value, room int) value {
	if result := item.member("result"); result.isObject() && len(item)-len(result) < room/2 {
		start := item.offset(result)
		before, after := item[:start], item[start+len(result):len(item)-1]
		return clipWithin(result, nil, room, func(piece value, _ position, cut map[string]int) value {
			return append(slices.Concat(before, piece, after).with("cut", encode(cut)), '}')
		})
	}
	return clipWithin(item, nil, room, func(piece value, _ position, cut map[string]int) value {
		return append(piece[:len(piece)-1].with("cut", encode(cut)), '}')
	})
}

// page writes the plan from a position on, as an open object. The position
// after it is nil at the end.
func (p *plan) page(counts Counts, from position, budget int) (out value, next position, shortened bool) {
	s := sheet{room: MaxPage, whole: true}
	if budget > 0 {
		s = sheet{room: min(budget, MaxPage) - frameBytes}
	}
	s.free = s.room
	fields := &entry{}
	if from == nil && len(p.fields) > len("{}") {
		fields, _ = s.place(p.fields, true)
	}
	next = make(position, len(p.sections))
	copy(next, from)
	lists := p.fill(&s, next)
	shortened = s.settle()

	out = append(make(value, 0, frameBytes+bytesOf(fields, lists)), '{')
	out = out.with("counts", encode(counts)).withAll(fields.item)
	more, counted := false, false
	for i, sec := range p.sections {
		if more = more || next[i] < sec.size; len(lists[i]) == 0 && !sec.shownEmpty {
			continue
		}
		if sec.stands != nil && !counted {
			counted = true
			returned := 0
			for n := next[i] - len(lists[i]); n < next[i]; n++ {
				returned += sec.stands(n)
			}
			out = out.with("returned", value(strconv.Itoa(returned)))
		}
		out = out.with(sec.name, value("["))
		for _, e := range lists[i] {
			out = append(out.next(nil), e.item...)
		}
		out = append(out, ']')
	}
	if !more {
		next = nil
	}
	return out, next, shortened
}

func bytesOf(fields *entry, lists [][]*entry) int {
	n := len(fields.item)
	for _, e := range slices.Concat(lists...) {
		n += len(e.item) + 1
	}
	return n
}

// fill gives the next place to whichever section has had least, so that none
// starves another, and advances next.
func (p *plan) fill(s *sheet, next position) [][]*entry {
	lists := make([][]*entry, len(p.sections))
	had, full := make([]int, len(p.sections)), make([]bool, len(p.sections))
	for {
		turn := -1
		for i, sec := range slices.Backward(p.sections) { // errors are last, and win a tie
			open := !full[i] && next[i] < sec.size && (sec.perPage == 0 || len(lists[i]) < sec.perPage)
			if open && (turn < 0 || had[i] < had[turn]) {
				turn = i
			}
		}
		if turn < 0 {
			return lists
		}
		sec := p.sections[turn]
		e, cost := s.place(sec.item(next[turn]), sec.led && next[turn] == 0)
		if e == nil {
			full[turn] = true
			continue
		}
		if sec.name != sectionErrors {
			cost *= errorShare
		}
		lists[turn] = append(lists[turn], e)
		had[turn] += cost
		next[turn]++
	}
}
