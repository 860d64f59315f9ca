package tool

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// DefaultLimit is how many rows a list tool returns unless it is told otherwise.
const DefaultLimit = 200

// ListArgs is embedded in the arguments of every list tool.
type ListArgs struct {
	Where  string   `json:"where,omitzero"`
	Sort   string   `json:"sort,omitzero"`
	Order  string   `json:"order,omitzero" enum:"asc,desc"`
	Limit  int      `json:"limit,omitzero" min:"1" max:"1000"`
	Fields []string `json:"fields,omitzero"`
}

func (a ListArgs) listArgs() ListArgs { return a }

// Query is the list arguments, checked against the fields of the tool's rows.
type Query struct {
	Where []Condition
	// Sort is the field to sort by, or nil for the tool's own order.
	Sort  *Field
	Desc  bool
	Limit int
	// Fields are the fields to keep, or nil for all. Those that identify a row
	// and the one that sorts are always kept, since merging needs them.
	Fields []string

	rows *Field
}

// NewQuery checks list arguments against a tool's rows.
func NewQuery(d *Description, args ListArgs) (*Query, error) {
	q := &Query{Limit: cmp.Or(args.Limit, DefaultLimit), rows: d.Rows()}
	fields := q.rows.Fields
	var err error
	if q.Where, err = ParseWhere(args.Where, fields); err != nil {
		return nil, err
	}

	name, desc := strings.CutPrefix(strings.ToLower(cmp.Or(args.Sort, d.Sort)), "-")
	if name != "" {
		if q.Sort = fields.Find(name); q.Sort == nil {
			return nil, Invalid("invalid_sort", "%s have no field %.80q to sort by%s", q.rows.Name, name, Suggest(name, fields.Names()))
		}
		if !q.Sort.scalar() {
			return nil, Invalid("invalid_sort", "%s is not a single value, so it cannot sort", name)
		}
		// Naming the default field keeps its default direction: sort=cpu is the busiest first.
		usual, usuallyDesc := strings.CutPrefix(d.Sort, "-")
		desc = desc || usuallyDesc && fields.Find(usual) == q.Sort
	}
	q.Desc = args.Order == "desc" || args.Order == "" && desc

	for _, name := range args.Fields {
		f := fields.Find(strings.ToLower(name))
		if f == nil {
			return nil, Invalid("invalid_fields", "%s have no field %.80q%s", q.rows.Name, name, Suggest(name, fields.Names()))
		}
		q.Fields = append(q.Fields, f.Name)
	}
	for i := range fields {
		if f := &fields[i]; q.Fields != nil && (f.Merge == RoleKey || f == q.Sort) && !slices.Contains(q.Fields, f.Name) {
			q.Fields = append(q.Fields, f.Name)
		}
	}
	return q, nil
}

// Uses reports whether the query needs a row's field, so that a tool can skip
// a costly one: it is to be returned, compared or sorted by.
func (q *Query) Uses(field string) bool {
	return q.Fields == nil || slices.Contains(q.Fields, field) || q.Selects(field)
}

// Selects reports whether a field decides which rows are returned. One that
// does not can be filled in for the returned page alone.
func (q *Query) Selects(field string) bool {
	return q.Sort != nil && q.Sort.Name == field ||
		slices.ContainsFunc(q.Where, func(c Condition) bool { return c.Field.Name == field })
}

func (f *Field) scalar() bool {
	return f.Type != Array && f.Type != Map && f.Type != Object && f.Type != Any
}

// project copies an encoded result without the row fields that were not asked for.
func (q *Query) project(result []byte) ([]byte, error) {
	const rowDepth = 3 // the result, its list, a row
	var out bytes.Buffer
	dec, enc := jsontext.NewDecoder(bytes.NewBuffer(result)), jsontext.NewEncoder(&out)
	var member string
	for {
		depth := dec.StackDepth()
		container, read := dec.StackIndex(depth)
		token, err := dec.ReadToken()
		if err != nil {
			return nil, err
		}
		isName := container == '{' && read%2 == 0 && token.Kind() == '"'
		if isName && depth == 1 {
			member = token.String()
		}
		if isName && depth == rowDepth && member == q.rows.Name && !slices.Contains(q.Fields, token.String()) {
			err = dec.SkipValue()
		} else {
			err = enc.WriteToken(token)
		}
		if err != nil || dec.StackDepth() == 0 {
			return bytes.TrimSpace(out.Bytes()), err
		}
	}
}
