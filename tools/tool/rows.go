package tool

import (
	"reflect"
	"slices"
	"time"

	"fleetmcp/tools/redact"
)

// Page is embedded in the result of every list tool.
type Page struct {
	Total       int       `json:"total" merge:"sum" doc:"rows that matched"`
	Returned    int       `json:"returned" merge:"sum" doc:"rows shown"`
	Truncated   bool      `json:"truncated" doc:"whether rows were left out"`
	GeneratedAt time.Time `json:"generated_at_utc" merge:"volatile"`
}

// Rows gathers a list tool's rows under the call's where, sort, order and
// limit. It holds at most twice the limit, however many it is offered. It is
// not safe for concurrent use.
type Rows[R any] struct {
	query    *Query
	redactor *redact.Redactor
	kept     []ranked[R]
	total    int
	// bar is the last row of a full page; a row must beat it to be kept.
	bar *Scalar
}

type ranked[R any] struct {
	row R
	key Scalar
}

// NewRows starts the list of a call. R is the element type of the result's
// merge:"rows" field.
func NewRows[R any](call *Call) *Rows[R] { return RowsFor[R](call.query, call.Redactor) }

// RowsFor is NewRows for a Fleet tool, which has no Call.
func RowsFor[R any](q *Query, r *redact.Redactor) *Rows[R] {
	return &Rows[R]{query: q, redactor: r}
}

// Query returns the call's list arguments, or nil if the tool takes none.
func (c *Call) Query() *Query { return c.query }

// Match reports whether the row meets where, for a tool that pages by itself.
// Text is redacted before it is compared, so no filter can probe a secret.
func (r *Rows[R]) Match(row *R) bool {
	v := reflect.ValueOf(row).Elem()
	for _, c := range r.query.Where {
		if c.Field.valueType() == String {
			redactValue(r.redactor, v)
			break
		}
	}
	for _, c := range r.query.Where {
		if !c.match(v) {
			return false
		}
	}
	return true
}

// Add offers a copy of the row, and reports whether it met where, so that a
// summary can cover every match.
func (r *Rows[R]) Add(row *R) bool { return r.AddLazily(row, func(*R) {}) }

// AddLazily is Add for a row that lacks costly fields which the query does not
// select by. complete fills them in, and is called only if the row may be shown.
func (r *Rows[R]) AddLazily(row *R, complete func(*R)) bool {
	if !r.Match(row) {
		return false
	}
	r.total++
	q := r.query
	key := Scalar{known: true, number: float64(r.total)}
	if q.Sort != nil {
		v, _ := reflect.ValueOf(row).Elem().FieldByIndexErr(q.Sort.index) // under a nil pointer it is unknown
		key = q.Sort.scalarOf(v)
		key.text = r.redactor.String(key.text)
	}
	if r.bar == nil || key.Compare(*r.bar, q.Desc) < 0 {
		complete(row)
		if r.kept = append(r.kept, ranked[R]{*row, key}); len(r.kept) >= 2*q.Limit {
			r.trim()
		}
	}
	return true
}

func (r *Rows[R]) trim() {
	q := r.query
	slices.SortStableFunc(r.kept, func(a, b ranked[R]) int { return a.key.Compare(b.key, q.Desc) })
	if len(r.kept) >= q.Limit {
		r.kept = r.kept[:q.Limit]
		r.bar = new(r.kept[q.Limit-1].key)
	}
}

// Page returns the rows to show, and what the result says about them.
func (r *Rows[R]) Page() ([]R, Page) {
	r.trim()
	rows := make([]R, len(r.kept))
	for i := range r.kept {
		rows[i] = r.kept[i].row
	}
	return rows, Page{Total: r.total, Returned: len(rows), Truncated: len(rows) < r.total, GeneratedAt: Now()}
}
