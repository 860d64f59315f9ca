package merge

import (
	"cmp"
	"slices"
	"strings"

	"fleetmcp/inventory"
)

// A plan is a whole answer before it is cut into pages. Its items are written
// only when a page needs them, so it stays small however large the results are.
type plan struct {
	fields   value // what the first page has beside the sections
	sections []section
	// truncated says that rows exist which no page has.
	truncated bool
	// summed says that some host's result cannot be read off the pages.
	summed bool
	weight int64 // roughly the bytes that the plan holds
}

// A section is one list of an answer.
type section struct {
	name string
	size int
	item func(i int) value
	// stands, if set, says for how many of the hosts' rows an item stands.
	stands func(i int) int
	// perPage, if set, is the most items on a page.
	perPage int
	// shownEmpty keeps the list in the answer when it has no items.
	shownEmpty bool
	// led says that the first item is the common case, which gives way to the others.
	led bool
}

const (
	sectionGroups   = "groups"
	sectionRows     = "rows"
	sectionPatterns = "patterns"
	sectionDetails  = "details"
	sectionErrors   = "errors"
)

// A planner has what all parts of a plan are made from.
type planner struct {
	*Collector
	plan
	opts  Options
	shape *shape
	// everyone caches the hosts of most rows.
	everyone string
}

func (c *Collector) newPlan(opts Options) *plan {
	p := &planner{Collector: c, opts: opts}
	if opts.Unmerged {
		p.sections = []section{p.eachResult(), p.errorSection(p.eachError())}
		return &p.plan
	}
	q, isList := questionOf(c.in)
	if p.summed = isList || len(c.results) > 1; p.summed {
		p.shape = resultShape(c.in.Tool.Describe())
	}
	grouped := c.results
	if isList {
		succeeded := slices.DeleteFunc(slices.Clone(c.results), func(r *result) bool { return r.failed })
		grouped = slices.DeleteFunc(slices.Clone(c.results), func(r *result) bool { return !r.failed })
		p.planList(succeeded, q)
	}
	groups := p.groupSection(sectionGroups, grouped, func(v value) value { return v })
	groups.shownEmpty = !isList
	p.sections = append(p.sections, groups, p.errorSection(p.joinErrors()))
	return &p.plan
}

// longFold is the length past which hosts are named by who is not among them.
const longFold = 256

// fold names hosts. Names that do not fold, such as those of a cloud, would
// fill every row; a reader with a budget then gets the call's own selector,
// less the hosts that are not meant.
func (p *planner) fold(hosts []string) string {
	whole := len(hosts) == p.counts.Selected
	if whole && p.everyone != "" {
		return p.everyone
	}
	folded := inventory.Fold(hosts)
	if len(folded) > longFold && p.opts.Budget > 0 && p.in.Host != "" && 2*len(hosts) > p.counts.Selected {
		if other := inventory.Except(p.in.Host, p.hostsBut(hosts)); len(other) < len(folded) {
			folded = other
		}
	}
	if whole {
		p.everyone = folded
	}
	return folded
}

func (p *planner) hostsBut(hosts []string) []string {
	meant := make(map[string]bool, len(hosts))
	for _, host := range hosts {
		meant[host] = true
	}
	all := slices.Clone(hostsOf(p.results))
	for _, f := range p.failures {
		all = append(all, f.host)
	}
	return slices.DeleteFunc(all, func(host string) bool { return meant[host] })
}

func (p *planner) eachResult() section {
	type entry struct {
		host string
		*result
	}
	var entries []entry
	for _, r := range p.results {
		for _, host := range r.hosts {
			entries = append(entries, entry{host, r})
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return inventory.Compare(a.host, b.host) })
	return section{name: sectionGroups, size: len(entries), shownEmpty: true, item: func(i int) value {
		e := entries[i]
		return groupItem(e.host, 1, e.failed, "result", p.spool.get(e.slot))
	}}
}

func (p *planner) errorSection(errs []Error) section {
	return section{name: sectionErrors, size: len(errs), item: func(i int) value { return encode(errs[i]) }}
}

func (p *planner) eachError() []Error {
	errs := make([]Error, len(p.failures))
	for i, f := range p.failures {
		errs[i] = Error{Hosts: f.host, Status: f.Status, Code: f.Code, Message: f.Message}
	}
	return errs
}

// maxWordings is how many messages that differ only in names and numbers are each shown.
const maxWordings = 3

// joinErrors gives one entry to each reason, the rarest first.
func (p *planner) joinErrors() []Error {
	type reason struct {
		first failure
		hosts []string
		mixed bool
	}
	classOf := func(f failure) failure {
		f.Message = strings.Map(dropDigit, strings.ReplaceAll(f.Message, f.host, ""))
		return failure{Error: f.Error}
	}
	wordings := map[failure]map[string]bool{}
	for _, f := range p.failures {
		class := classOf(f)
		if wordings[class] == nil {
			wordings[class] = map[string]bool{}
		}
		wordings[class][f.Message] = true
	}
	var reasons []*reason
	known := map[failure]*reason{}
	for _, f := range p.failures {
		id := classOf(f)
		mixed := len(wordings[id]) > maxWordings
		if !mixed {
			id = failure{host: "as written", Error: f.Error}
		}
		if known[id] == nil {
			known[id] = &reason{first: f, mixed: mixed}
			reasons = append(reasons, known[id])
		}
		known[id].hosts = append(known[id].hosts, f.host)
	}
	slices.SortStableFunc(reasons, func(a, b *reason) int { return cmp.Compare(len(a.hosts), len(b.hosts)) })
	errs := make([]Error, len(reasons))
	for i, r := range reasons {
		errs[i] = Error{Hosts: p.fold(r.hosts), Status: r.first.Status, Code: r.first.Code, Message: r.first.Message}
		if r.mixed {
			errs[i].MessageOf, p.summed = r.first.host, true
		}
	}
	return errs
}

func dropDigit(r rune) rune {
	if '0' <= r && r <= '9' {
		return -1
	}
	return r
}
