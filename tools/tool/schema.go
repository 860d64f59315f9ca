package tool

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// schema is the part of JSON Schema that every MCP client understands: no
// type arrays, no oneOf, no references.
type schema struct {
	Type       Type           `json:"type,omitzero"`
	Doc        string         `json:"description,omitzero"`
	Enum       []string       `json:"enum,omitempty"`
	Default    jsontext.Value `json:"default,omitzero"`
	Min        *float64       `json:"minimum,omitzero"`
	Max        *float64       `json:"maximum,omitzero"`
	Items      *schema        `json:"items,omitzero"`
	Values     *schema        `json:"additionalProperties,omitzero"`
	Properties properties     `json:"properties,omitzero"`
	Required   []string       `json:"required,omitempty"`
}

// properties keeps the declared order, which a map would lose.
type properties Fields

func (ps properties) MarshalJSONTo(enc *jsontext.Encoder) error {
	if err := enc.WriteToken(jsontext.BeginObject); err != nil {
		return err
	}
	for i := range ps {
		if err := enc.WriteToken(jsontext.String(ps[i].Name)); err != nil {
			return err
		}
		if err := json.MarshalEncode(enc, ps[i].schema()); err != nil {
			return err
		}
	}
	return enc.WriteToken(jsontext.EndObject)
}

// Schema returns the JSON schema of the tool's arguments. The server's
// instructions explain host, run_as and the list arguments once for all tools.
func (d *Description) Schema() ([]byte, error) {
	args := Fields{}
	if !d.Fleet {
		args = append(args, Field{Name: argHost, Type: String}, Field{Name: argRunAs, Type: String})
	}
	return json.Marshal((&Field{Type: Object, Fields: append(args, d.Args...)}).schema())
}

func (f *Field) schema() *schema {
	s := &schema{Type: f.Type, Doc: f.Doc, Min: f.Min, Max: f.Max, Default: f.defaultValue()}
	element := &Field{Type: f.Elem, Fields: f.Fields, Enum: f.Enum}
	switch f.Type {
	case Array:
		s.Items = element.schema()
	case Map:
		s.Type, s.Values = Object, element.schema()
	case Any:
		s.Type = Object
	case Time:
		s.Type = String
	case Object:
		s.Properties = properties(f.Fields)
		for i := range f.Fields {
			if f.Fields[i].Required {
				s.Required = append(s.Required, f.Fields[i].Name)
			}
		}
	default:
		s.Enum = f.Enum
	}
	return s
}

func (f *Field) defaultValue() jsontext.Value {
	if f.Default == "" {
		return nil
	}
	return f.coerce(quote(f.Default))
}

// quote returns s as a JSON string.
func quote(s string) jsontext.Value {
	v, _ := jsontext.AppendQuote(nil, s) // it fails on invalid UTF-8 only, which it replaces
	return v
}
