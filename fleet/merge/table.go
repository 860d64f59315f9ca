package merge

import (
	"cmp"
	"crypto/sha256"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/tool"
)

// maxRows is the most distinct rows that a table tracks. Past it the half that
// would be shown last is dropped, and their hosts are declared truncated.
const maxRows = 50_000

// Roughly what a plan holds for each row, and for each of its places.
const rowBytes, placeBytes = 400, 24

// A table joins the rows of many hosts. It holds where each row lies in its
// result, not the row itself.
type table struct {
	p *planner
	question
	shape *shape
	keyed bool

	rows   []*row
	byID   map[rowID]*row
	things map[digest]*thing
	// complete are the results that have every row that matched, and partial the others.
	complete      []*result
	completeHosts int
	partial       map[*result]bool
	pruned        bool
	shown         int // the hosts' rows that appendAll wrote
	longest       int // the most rows that one host gave
	scratch       value
}

// A rowID tells apart rows that differ in a stable field, and the several
// rows of one host that do not, such as the workers of a server.
type rowID struct {
	digest
	repeat int
}

// A row is the same on all its hosts but for what varies.
type row struct {
	id      rowID
	thing   *thing
	places  []place
	hosts   int
	repeats int // how often the latest result has had this row again
	order   tool.Scalar
	sum     float64 // of the sort field, if that adds up
}

type place struct {
	*result
	offset, length int32
}

// A thing is what the key fields identify, such as a package. It has a row for
// each state in which it is found, such as each version.
type thing struct {
	key                  digest
	rows                 []*row
	latest               *result
	hosts, completeHosts int
	position, serial     int // where a host lists it first, and when it was first seen
	rarity               int
}

func (th *thing) commonest() *row {
	return slices.MaxFunc(th.rows, func(a, b *row) int { return a.hosts - b.hosts })
}

func (p *planner) newTable(s *shape, q question) *table {
	t := &table{
		p: p, question: q, shape: s, keyed: s.keyed(),
		byID: map[rowID]*row{}, things: map[digest]*thing{}, partial: map[*result]bool{},
	}
	// A ranking such as "the ten fullest disks" is of exact values, not of ranges.
	if q.sort != nil && q.sort.Merge == tool.RoleVolatile && (q.ordered || q.limited) {
		exact := *s
		exact.members = maps.Clone(s.members)
		delete(exact.members, q.sort.Name)
		t.shape = &exact
	}
	return t
}

// add takes the rows of list, which is a part of the result whole.
func (t *table) add(whole, list value, from *result, complete bool) {
	position := 0
	for _, v := range list.parts() {
		if position++; position > maxRows || !v.isObject() {
			complete = false
			break
		}
		r := t.rowFor(v, from, position)
		r.places = append(r.places, place{from, int32(whole.offset(v)), int32(len(v))}) //nolint:gosec // a result has at most tool.MaxResult bytes
		r.hosts += len(from.hosts)
		t.weigh(r, v, from)
		if th := r.thing; th.latest != from {
			th.latest, th.position = from, min(th.position, position)
			if th.hosts += len(from.hosts); complete {
				th.completeHosts += len(from.hosts)
			}
		}
	}
	t.longest = max(t.longest, position)
	if complete {
		t.complete, t.completeHosts = append(t.complete, from), t.completeHosts+len(from.hosts)
	} else {
		t.partial[from] = true
	}
	if len(t.rows) > maxRows {
		t.prune()
	}
}

func (t *table) rowFor(v value, from *result, position int) *row {
	t.scratch = t.shape.appendStable(t.scratch[:0], v)
	id := rowID{digest: sha256.Sum256(t.scratch)}
	r := t.byID[id]
	if r != nil && r.places[len(r.places)-1].result == from {
		r.repeats++
		id.repeat = r.repeats
		r = t.byID[id]
	}
	if r != nil {
		r.repeats = 0
		return r
	}
	key := id.digest
	if t.keyed {
		key = sha256.Sum256(t.shape.appendKey(t.scratch[:0], v))
	}
	th := t.things[key]
	if th == nil {
		th = &thing{key: key, position: position, serial: len(t.rows)}
		t.things[key] = th
	}
	r = &row{id: id, thing: th}
	t.byID[id], t.rows, th.rows = r, append(t.rows, r), append(th.rows, r)
	return r
}

// weigh notes where v sorts. A row with a range sorts by the end that comes first.
func (t *table) weigh(r *row, v value, from *result) {
	if t.sort == nil || len(r.places) > 1 && !t.shape.members[t.sort.Name].varies() {
		return
	}
	field := v.member(t.sort.Name)
	if t.sort.Merge == tool.RoleSum {
		n, _ := strconv.ParseFloat(string(field), 64)
		r.sum += n * float64(len(from.hosts))
	} else if order := t.sort.Scalar(jsontext.Value(field)); order.Compare(r.order, t.desc) < 0 {
		r.order = order
	}
}

// arrange sorts the rows. Where the order would only be that of names, what
// differs between hosts comes first, and the fewer hosts stand out, the sooner.
func (t *table) arrange() {
	byRarity := t.byRarity()
	for _, th := range t.things {
		if th.rarity = math.MaxInt; !byRarity {
			continue
		}
		if lacking := t.completeHosts - th.completeHosts; lacking > 0 {
			th.rarity = min(lacking, th.hosts)
		}
		// What is different everywhere, such as a host name, has no odd host to show.
		if 2*th.commonest().hosts <= th.hosts {
			th.rarity = min(th.rarity, th.hosts)
			continue
		}
		for _, r := range th.rows {
			if r.hosts < th.hosts {
				th.rarity = min(th.rarity, r.hosts)
			}
		}
	}
	slices.SortStableFunc(t.rows, func(a, b *row) int {
		bySum := cmp.Compare(a.sum, b.sum)
		if t.desc {
			bySum = -bySum
		}
		return cmp.Or(cmp.Compare(a.thing.rarity, b.thing.rarity), bySum, a.order.Compare(b.order, t.desc),
			a.thing.position-b.thing.position, a.thing.serial-b.thing.serial, b.hosts-a.hosts)
	})
}

func (t *table) prune() {
	t.arrange()
	for _, r := range t.rows[maxRows/2:] {
		for _, at := range r.places {
			t.partial[at.result] = true
		}
		delete(t.byID, r.id)
		r.thing.rows = nil
	}
	t.rows, t.pruned = slices.Clone(t.rows[:maxRows/2]), true
	clear(t.things)
	for _, r := range t.rows {
		r.thing.rows, t.things[r.thing.key] = nil, r.thing
	}
	for _, r := range t.rows {
		r.thing.rows = append(r.thing.rows, r)
	}
}

// section ends the table.
func (t *table) section() section {
	t.arrange()
	// Past the limit, rows are in their true order only if no host held any back.
	if t.limit > 0 && len(t.rows) > t.limit && (t.limited || len(t.partial) > 0) {
		t.rows, t.p.truncated = slices.Clone(t.rows[:t.limit]), true
	}
	t.byID, t.things, t.scratch = nil, nil, nil
	for _, r := range t.rows {
		t.p.weight += int64(rowBytes + placeBytes*len(r.places))
	}
	return section{
		name: sectionRows, size: len(t.rows), perPage: t.limit, shownEmpty: true,
		item:   func(i int) value { return t.appendRow(nil, t.rows[i]) },
		stands: func(i int) int { return t.rows[i].hosts },
	}
}

// maxSummaryBytes bounds a list inside a summary, which is never paged.
const maxSummaryBytes = 1 << 20

// appendAll writes the table as an array. The fleet's top is as long as a host's.
func (t *table) appendAll(dst value) value {
	t.arrange()
	if !t.limited && t.limit > 0 {
		t.limit = max(t.limit, t.longest)
	}
	if t.limit > 0 && len(t.rows) > t.limit {
		t.rows, t.pruned = t.rows[:t.limit], t.pruned || t.limited
	}
	dst = append(dst, '[')
	start := len(dst)
	for _, r := range t.rows {
		if len(dst)-start > maxSummaryBytes {
			t.pruned = true
			break
		}
		dst, t.shown = t.appendRow(dst.next(nil), r), t.shown+r.hosts
	}
	t.p.truncated = t.p.truncated || t.pruned
	t.rows, t.byID, t.things = nil, nil, nil
	return append(dst, ']')
}

func (t *table) appendRow(dst value, r *row) value {
	joined := tally{shape: t.shape, use: inRow}
	results := make([]*result, len(r.places))
	for i, at := range r.places {
		if results[i] = at.result; i == 0 || t.shape.loose {
			joined.add(t.p.spool.getPart(at.slot, int(at.offset), int(at.length)), at.result)
		}
	}
	dst = append(dst, '{').with("hosts", encode(t.p.fold(hostsOf(results))))
	for name, part := range joined.appendTo(nil, r.hosts).parts() {
		// No host may say of itself what only the merge can know.
		if n := string(name); n != "hosts" && n != "missing_on" && n != "unmatched_on" {
			dst = append(dst.next(name), part...)
		}
	}
	if lacking := t.lacking(r); lacking != nil && t.filtered {
		dst = dst.with("unmatched_on", encode(t.p.fold(lacking)))
	} else if lacking != nil {
		dst = dst.with("missing_on", encode(t.p.fold(lacking)))
	}
	return append(dst, '}')
}

// lacking names the hosts that are known not to have returned r's thing, if
// most hosts did. It names them on the thing's most common row only.
func (t *table) lacking(r *row) []string {
	th := r.thing
	n := t.completeHosts - th.completeHosts
	if !t.keyed || t.pruned || n <= 0 || n >= th.hosts || r != th.commonest() {
		return nil
	}
	having := map[*result]bool{}
	for _, sibling := range th.rows {
		for _, at := range sibling.places {
			having[at.result] = true
		}
	}
	return hostsOf(slices.DeleteFunc(slices.Clone(t.complete), func(r *result) bool { return having[r] }))
}
