package tool

import (
	"encoding"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// Description is all of a declaration that is data. Clients build their
// commands from it, and the gateway merges by it.
type Description struct {
	Name       string   `json:"name"`
	Title      string   `json:"title"`
	Doc        string   `json:"doc"`
	Effect     Effect   `json:"effect"`
	Idempotent bool     `json:"idempotent,omitzero"`
	Commands   []string `json:"commands,omitempty"`
	Limit      Kind     `json:"limit,omitzero"`
	Sort       string   `json:"sort,omitzero"`
	Fleet      bool     `json:"fleet,omitzero"`
	// Args leaves out host and run_as, which every tool but a Fleet tool takes.
	Args   Fields `json:"args"`
	Result Fields `json:"result"`
}

// Type is the JSON type of a field.
type Type string

// The types. Time is an RFC 3339 string, Map an object with free keys, and Any
// a JSON value that is passed on as it is.
const (
	String  Type = "string"
	Integer Type = "integer"
	Number  Type = "number"
	Boolean Type = "boolean"
	Time    Type = "time"
	Array   Type = "array"
	Object  Type = "object"
	Map     Type = "map"
	Any     Type = "any"
)

// Role is what a result field means when hosts are merged.
type Role string

// The roles, as the package comment describes them.
const (
	RoleRows     Role = "rows"
	RoleKey      Role = "key"
	RoleVolatile Role = "volatile"
	RoleSum      Role = "sum"
	RoleText     Role = "text"
)

// Field describes an argument or a result field, from its type and tags.
type Field struct {
	Name string `json:"name"`
	Type Type   `json:"type"`
	// Elem is the type of the elements of an Array or a Map.
	Elem Type `json:"elem,omitzero"`
	// Fields are those of an Object, or of elements that are objects.
	Fields   Fields   `json:"fields,omitempty"`
	Doc      string   `json:"doc,omitzero"`
	Required bool     `json:"required,omitzero"`
	Enum     []string `json:"enum,omitempty"`
	Default  string   `json:"default,omitzero"`
	Min      *float64 `json:"min,omitzero"`
	Max      *float64 `json:"max,omitzero"`
	Complete string   `json:"complete,omitzero"`
	Merge    Role     `json:"merge,omitzero"`
	Notable  *float64 `json:"notable,omitzero"`
	Table    string   `json:"table,omitzero"`
	Unit     string   `json:"unit,omitzero"`
	Alias    string   `json:"alias,omitzero"`

	index  []int
	digest bool
	suffix string
	// blankWhenAbsent says that JSON omits the field for "", 0 or false, not for "unknown".
	blankWhenAbsent bool
}

// Fields are the fields of one struct, in order.
type Fields []Field

// Find returns the field with that name or alias, or nil.
func (fs Fields) Find(name string) *Field {
	for i := range fs {
		if fs[i].Name == name || name != "" && fs[i].Alias == name {
			return &fs[i]
		}
	}
	return nil
}

// Names lists the fields' names.
func (fs Fields) Names() []string {
	names := make([]string, len(fs))
	for i := range fs {
		names[i] = fs[i].Name
	}
	return names
}

// Rows returns the list of a list tool, the first field tagged merge:"rows", or nil.
func (d *Description) Rows() *Field {
	for i := range d.Result {
		if d.Result[i].Merge == RoleRows {
			return &d.Result[i]
		}
	}
	return nil
}

// fieldsOf describes a struct. A struct inside itself is described once.
func fieldsOf(t reflect.Type, outer ...reflect.Type) Fields {
	if slices.Contains(outer, t) {
		return nil
	}
	var fields Fields
	for _, sf := range reflect.VisibleFields(t) {
		name, options, _ := strings.Cut(sf.Tag.Get("json"), ",")
		if name == "" || name == "-" {
			continue
		}
		f := Field{
			Name: name, Required: !strings.Contains(options, "omit") && sf.Tag.Get("default") == "",
			Doc: sf.Tag.Get("doc"), Default: sf.Tag.Get("default"), Complete: sf.Tag.Get("complete"),
			Min: bound(sf.Tag.Get("min")), Max: bound(sf.Tag.Get("max")),
			Merge: Role(sf.Tag.Get("merge")), Notable: bound(sf.Tag.Get("notable")), Table: sf.Tag.Get("table"),
			Unit: sf.Tag.Get("unit"), Alias: sf.Tag.Get("alias"),
			index: sf.Index, digest: sf.Tag.Get("audit") == "digest", suffix: sf.Tag.Get("suffix"),
		}
		if enum := sf.Tag.Get("enum"); enum != "" {
			f.Enum = strings.Split(enum, ",")
		}
		inner := deref(sf.Type)
		if f.Type = typeOf(inner); f.Type == Array || f.Type == Map {
			inner = deref(inner.Elem())
			f.Elem = typeOf(inner)
		}
		if f.Type == Object || f.Elem == Object {
			f.Fields = fieldsOf(inner, append(outer, t)...)
		}
		f.blankWhenAbsent = f.scalar() && f.Type != Time && sf.Type.Kind() != reflect.Pointer
		fields = append(fields, f)
	}
	return fields
}

func typeOf(t reflect.Type) Type {
	switch p := reflect.PointerTo(t); {
	case t == reflect.TypeFor[time.Time]():
		return Time
	case t == reflect.TypeFor[jsontext.Value]():
		return Any
	case p.Implements(reflect.TypeFor[encoding.TextMarshaler]()),
		// A list that can also be read from one string is still written as a list.
		p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) && t.Kind() != reflect.Slice:
		return String
	}
	switch zero := reflect.Zero(t); {
	case zero.CanInt(), zero.CanUint():
		return Integer
	case zero.CanFloat():
		return Number
	}
	switch t.Kind() {
	case reflect.String:
		return String
	case reflect.Bool:
		return Boolean
	case reflect.Slice, reflect.Array:
		return Array
	case reflect.Map:
		return Map
	case reflect.Struct:
		return Object
	default:
		return Any
	}
}

func deref(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

func bound(tag string) *float64 {
	n, err := strconv.ParseFloat(tag, 64)
	if err != nil {
		return nil
	}
	return &n
}
