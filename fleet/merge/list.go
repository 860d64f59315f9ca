package merge

import (
	"bytes"
	"maps"
	"slices"

	"fleetmcp/tools/tool"
)

// planList merges results into rows or patterns, and joins the fields beside them.
func (p *planner) planList(results []*result, q question) {
	rows := p.newTable(shapeOf(q.rows, "").element, q)
	mined := patternLists{share: maxPatternBytes / max(1, len(results))}
	beside := &overview{shape: p.shape}
	if s := p.shape.members[q.grouped]; s != nil && q.grouped != sectionPatterns && s.element.keyed() {
		counted := summaryQuestion(s.field)
		counted.limit, counted.limited = q.limit, true
		beside.member([]byte(q.grouped)).table = p.newTable(s.element, counted)
	}
	var generated value
	for _, r := range results {
		v := p.spool.get(r.slot)
		var list, patterns value
		complete := true
		for name, part := range v.parts() {
			switch string(name) {
			case sectionPatterns:
				patterns = part
			case q.rows.Name:
				list = part
			case "truncated":
				complete = string(part) != "true"
			case "generated_at_utc":
				if generated == nil || bytes.Compare(part, generated) < 0 {
					generated = slices.Clone(part)
				}
			case "returned": // each page counts its own rows
			case "next_cursor": // one host's cursor would skip the rows that the merged limit drops
			default:
				beside.member(name).add(p, v, part, r)
			}
		}
		rows.add(v, list, r, mined.add(patterns, r) && complete)
	}

	hosts := countHosts(results)
	fields := beside.appendMembers(value("{"), hosts)
	if counted := beside.members[q.grouped]; counted != nil && counted.table != nil && len(rows.rows) == 0 {
		fields = fields.with("returned", encode(counted.table.shown))
	}
	if generated != nil {
		fields = fields.with("generated_at_utc", generated)
	}
	if len(rows.partial) > 0 {
		p.truncated = true
		fields = fields.with("truncated_on", encode(p.fold(hostsOf(slices.Collect(maps.Keys(rows.partial))))))
	}
	fields = append(fields, '}')
	p.fields, p.weight = fields, p.weight+int64(len(fields))
	if q.grouped == "" || len(rows.rows) > 0 {
		p.sections = append(p.sections, rows.section())
	}
	if q.grouped == sectionPatterns {
		p.sections = append(p.sections, p.patternSection(&mined, q, rows.partial))
	}
	if beside.differs(hosts) {
		p.sections = append(p.sections, p.groupSection(sectionDetails, results, func(v value) value {
			return beside.appendDiffering(nil, v, hosts)
		}))
	}
}

// An overview joins one of the fields beside a list's rows. Exactly one of
// members, table, tally and plain is in use.
type overview struct {
	shape *shape

	names   []string
	members map[string]*overview
	table   *table
	tally   *tally

	plain value
	// agreeing counts the hosts on which the field equals plain.
	agreeing int
	// apart keeps the field out of the top level, where the answer uses its name.
	apart bool
}

func (o *overview) member(name []byte) *overview {
	m := o.members[string(name)]
	if m == nil {
		if o.members == nil {
			o.members = map[string]*overview{}
		}
		m = &overview{shape: o.shape.part(name), apart: o.shape.field.Name == "" && reserved(string(name))}
		o.members[string(name)], o.names = m, append(o.names, string(name))
	}
	return m
}

// reserved reports whether an answer has a member of its own by that name.
func reserved(name string) bool {
	switch name {
	case "counts", "truncated_on", sectionGroups, sectionRows, sectionPatterns, sectionDetails, sectionErrors:
		return true
	}
	return inRest(name)
}

// add takes the field's value v, which is a part of the result whole.
func (o *overview) add(p *planner, whole, v value, from *result) {
	switch s := o.shape; {
	case o.apart:
	case s.varies():
		if o.tally == nil {
			o.tally = &tally{shape: s, use: besideRows}
		}
		o.tally.add(v, from)
	case s != nil && s.field.Type == tool.Object:
		for name, part := range v.parts() {
			o.member(name).add(p, whole, part, from)
		}
	case s != nil && s.field.Type == tool.Array && (s.is(tool.RoleRows) || s.element.keyed()):
		if o.table == nil {
			o.table = p.newTable(s.element, summaryQuestion(s.field))
		}
		o.table.add(whole, v, from, false)
	case o.plain == nil:
		o.plain, o.agreeing = slices.Clone(v), len(from.hosts)
	case bytes.Equal(o.plain, v):
		o.agreeing += len(from.hosts)
	}
}

// differs reports whether the field, or one inside it, has no one value for all hosts.
func (o *overview) differs(hosts int) bool {
	return o.apart || o.plain != nil && o.agreeing < hosts ||
		slices.ContainsFunc(o.names, func(name string) bool { return o.members[name].differs(hosts) })
}

// appendMembers writes, into an open object, the members that have one value for all hosts.
func (o *overview) appendMembers(dst value, hosts int) value {
	for _, name := range o.names {
		switch m := o.members[name]; {
		case m.members != nil:
			dst = append(m.appendMembers(dst.with(name, value("{")), hosts), '}')
		case m.table != nil:
			dst = m.table.appendAll(dst.with(name, nil))
		case m.tally != nil && m.tally.hosts < hosts && m.shape.unknownIfAbsent():
			// The sum of the other hosts would pass for the fleet's.
		case m.tally != nil:
			dst = m.tally.appendTo(dst.with(name, nil), hosts)
		case m.plain != nil && m.agreeing == hosts:
			dst = dst.with(name, m.plain)
		}
	}
	return dst
}

// appendDiffering writes what appendMembers leaves out of one host's object v.
func (o *overview) appendDiffering(dst, v value, hosts int) value {
	if o.members == nil {
		return append(dst, v...)
	}
	dst = append(dst, '{')
	for name, part := range v.parts() {
		if m := o.members[string(name)]; m != nil && m.differs(hosts) {
			dst = m.appendDiffering(dst.next(name), part, hosts)
		}
	}
	return append(dst, '}')
}
