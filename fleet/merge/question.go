package merge

import (
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/tool"
)

// A question is what the caller asked of a list.
type question struct {
	rows *tool.Field
	// grouped names the list that group_by puts in place of the rows, such as "patterns".
	grouped string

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
	for name, given := range givenArguments(in).parts() {
		if s := string(given); s == "null" || s == "false" || s == `""` {
			continue
		}
		switch string(name) {
		case "sort", "order":
			q.ordered = true
		case "group_by":
			q.grouped = strings.ToLower(given.text()) + "s"
		case "limit":
			if limit, err := strconv.Atoi(given.text()); in.Query == nil && err == nil {
				q.limit = limit
			}
			q.limited = true
		case "host", "run_as", "where", "fields", "summary", "kind", "all", "depth", "path", "name", "name_contains", "key":
			// These choose rows by what they are, not by their state.
		default:
			q.filtered = q.filtered || !isKey(fields.Find(string(name)))
		}
	}
	return q, q.grouped == sectionPatterns || d.Rows() != nil
}

// byRarity reports whether the order would only be that of names or numbers,
// which then gives way to what differs between hosts.
func (q question) byRarity() bool {
	return !q.ordered && !q.desc && (q.sort == nil || q.sort.Merge == "" || q.sort.Merge == tool.RoleKey)
}

// Arguments returns what to send to each host of a call whose answer is to be merged.
//
// A ranking of the fleet needs only the top of each host's. But counts add up
// rightly, and rows compare, only over whole lists: for those, each host is
// asked for as much as it gives, and the limit applies to the merged list.
func Arguments(in *tool.Input) []byte {
	limit := in.Tool.Describe().Args.Find("limit")
	if limit == nil || limit.Max == nil || in.Effect != tool.Read {
		return in.Raw
	}
	if q, isList := questionOf(in); !isList || q.grouped == "" && (q.limited || q.sort == nil || !q.byRarity()) {
		return in.Raw
	}
	args := value("{")
	for name, given := range givenArguments(in).parts() {
		if string(name) != limit.Name {
			args = append(args.next(name), given...)
		}
	}
	return append(args.with(limit.Name, encode(*limit.Max)), '}')
}

func givenArguments(in *tool.Input) value {
	args, _ := jsontext.AppendFormat(nil, in.Raw) // decoded once already, or empty
	return args
}

// leastTop is the least to which a summary's list by count is cut.
const leastTop = 10

// summaryQuestion orders a list beside the rows by its count, if it has one.
func summaryQuestion(list *tool.Field) question {
	for i := range list.Fields {
		if f := &list.Fields[i]; f.Merge == tool.RoleSum {
			return question{sort: f, desc: true, limit: leastTop}
		}
	}
	return question{}
}
