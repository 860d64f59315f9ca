package merge

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"hash/maphash"
	"slices"
	"strconv"
	"sync"
)

// A view picks the part of a result that is to be compared and shown.
type view func(value) value

// groupSection joins results that are alike. The largest group comes first,
// then those that failed, and each is a diff against the first if that is clearer.
func (p *planner) groupSection(name string, results []*result, pick view) section {
	groups := p.group(results, pick)
	p.putOddFirst(groups, pick)
	load := func(r *result) value { return pick(p.spool.get(r.slot)) }
	base := sync.OnceValue(func() *outline { return outlineOf(p.shape, load(groups[0][0])) })
	return section{name: name, size: len(groups), led: true, item: func(i int) value {
		group := groups[i]
		hosts, failed, shown := hostsOf(group), group[0].failed, load(group[0])
		// A diff leaves out volatile fields, where a failure often has its evidence.
		if i > 0 && failed == groups[0][0].failed {
			if diff := encode(base().diff(outlineOf(p.shape, shown))); len(diff) > len(`""`) && len(diff) < len(shown) {
				return groupItem(p.fold(hosts), len(hosts), failed, "diff", diff)
			}
		}
		if len(group) > 1 && p.shape.loose {
			joined := tally{shape: p.shape}
			for _, r := range group {
				joined.add(load(r), r)
			}
			shown = joined.appendTo(nil, len(hosts))
		}
		return groupItem(p.fold(hosts), len(hosts), failed, "result", shown)
	}}
}

func (p *planner) group(results []*result, pick view) (groups [][]*result) {
	switch len(results) {
	case 0:
		return nil
	case 1:
		return [][]*result{results}
	}
	positions := map[identity]int{}
	var stable value
	for _, r := range results {
		stable = p.shape.appendStable(stable[:0], pick(p.spool.get(r.slot)))
		id := identity{sha256.Sum256(stable), r.failed}
		at, ok := positions[id]
		if !ok {
			at, positions[id], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], r)
	}
	slices.SortStableFunc(groups, func(a, b []*result) int {
		return cmp.Or(countHosts(b)-countHosts(a), trueFirst(b[0].failed, a[0].failed))
	})
	slices.SortStableFunc(groups[1:], func(a, b []*result) int { return trueFirst(a[0].failed, b[0].failed) })
	return groups
}

// crowd is the number of groups past which they cannot be taken in at a glance.
const crowd = 8

// putOddFirst orders a crowd of equally large groups by how many lines they
// differ in. Where every host has its own name in a file, the one host that has
// another change too then comes first, and is not cut.
func (p *planner) putOddFirst(groups [][]*result, pick view) {
	if len(groups) <= crowd || p.spool.onDisk > 0 {
		return
	}
	seed := maphash.MakeSeed()
	var stable value
	own := map[uint64]bool{}
	distinctLines := func(group []*result) map[uint64]bool {
		clear(own)
		stable = p.shape.appendStable(stable[:0], pick(p.spool.get(group[0].slot)))
		for line := range bytes.SplitSeq(stable, []byte(`\n`)) {
			own[maphash.Bytes(seed, line)] = true
		}
		return own
	}
	having := map[uint64]int{}
	for _, group := range groups {
		for line := range distinctLines(group) {
			having[line]++
		}
		if len(having) > maxRows {
			return
		}
	}
	// A rare line adds to a group's oddness, and so does each common line that it lacks.
	oddness := map[*result]int{}
	for _, group := range groups {
		for line := range distinctLines(group) {
			if 2*having[line] > len(groups) {
				oddness[group[0]]--
			} else {
				oddness[group[0]]++
			}
		}
	}
	byOddness := func(a, b []*result) int { return oddness[a[0]] - oddness[b[0]] }
	// The base is the plainest of the largest groups.
	for i, group := range groups {
		if countHosts(group) == countHosts(groups[0]) && group[0].failed == groups[0][0].failed && byOddness(group, groups[0]) < 0 {
			groups[0], groups[i] = group, groups[0]
		}
	}
	slices.SortStableFunc(groups[1:], func(a, b []*result) int {
		return cmp.Or(trueFirst(a[0].failed, b[0].failed), countHosts(b)-countHosts(a), byOddness(b, a))
	})
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// groupItem writes a Group whose result or diff is already JSON.
func groupItem(hosts string, count int, failed bool, kind string, body value) value {
	item := append(make(value, 0, len(hosts)+len(body)+64), '{')
	item = item.with("hosts", encode(hosts)).with("count", value(strconv.Itoa(count)))
	if failed {
		item = item.with("status", value(`"failed"`))
	}
	return append(item.with(kind, body), '}')
}
