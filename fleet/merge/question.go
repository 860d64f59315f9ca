package merge

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/tool"
)

// A question is what the caller asked of a list.
type question struct {
	rows *tool.Field
	// patterns says that the hosts answer with log patterns.
	patterns bool

	sort  *tool.Field
	desc  bool
	limit int
	// ordered and limited say that the caller chose the order and the limit.
	ordered, limited bool
	// filtered says that a host may have a row and not return it.
	filtered bool
}

// questionOf reads a call. If it is not for a list, the answer has groups.
func questionOf(in *tool.Input) (q question, isList bool) {
	d := in.Tool.Describe()
	if q.rows = d.Rows(); q.rows == nil {
		if d.Result.Find(sectionPatterns) == nil {
			return q, false
		}
		q.rows = &tool.Field{Type: tool.Array}
	}
	fields := q.rows.Fields
	name, desc := strings.CutPrefix(d.Sort, "-")
	q.sort, q.desc = fields.Find(name), desc
	isKey := func(f *tool.Field) bool { return f != nil && f.Merge == tool.RoleKey }
	if in.Query != nil {
		q.sort, q.desc, q.limit = in.Query.Sort, in.Query.Desc, in.Query.Limit
		q.filtered = slices.ContainsFunc(in.Query.Where, func(c tool.Condition) bool { return !isKey(c.Field) })
	}
	args, _ := jsontext.AppendFormat(nil, in.Raw) // decoded once already, or empty
	for name, given := range value(args).parts() {
		if s := string(given); s == "null" || s == "false" || s == `""` {
			continue
		}
		switch string(name) {
		case "sort", "order":
			q.ordered = true
		case "group_by":
			q.patterns = strings.EqualFold(given.text(), "pattern")
		case "limit":
			q.limited = true
		case "host", "run_as", "where", "fields", "summary", "kind", "all", "depth", "path", "name", "name_contains", "key":
			// These choose rows by what they are, not by their state.
		default:
			q.filtered = q.filtered || !isKey(fields.Find(string(name)))
		}
	}
	return q, q.patterns || d.Rows() != nil
}

// summaryQuestion orders a list inside a summary by its count, if it has one.
func summaryQuestion(list *tool.Field) question {
	for i := range list.Fields {
		if f := &list.Fields[i]; f.Merge == tool.RoleSum {
			return question{sort: f, desc: true}
		}
	}
	return question{}
}
