package merge

import (
	"crypto/sha256"
	"slices"

	"fleetmcp/tools/tool"
)

// A shape is a field's declaration, ready for lookups. A field that is not
// declared, as from a newer node, has the shape of a plain value.
type shape struct {
	field *tool.Field
	// role is the field's own, or volatile or sum if that of a field around it is.
	role    tool.Role
	members map[string]*shape // of a declared object
	element *shape            // of an array or a map
	// loose says that the value is, or holds, something volatile or summed.
	loose bool
}

func resultShape(d *tool.Description) *shape {
	return shapeOf(&tool.Field{Type: tool.Object, Fields: d.Result}, "")
}

func shapeOf(f *tool.Field, around tool.Role) *shape {
	s := &shape{field: f, role: f.Merge}
	if s.role == "" && (around == tool.RoleVolatile || around == tool.RoleSum) {
		s.role = around
	}
	s.loose = s.varies()
	switch f.Type {
	case tool.Object:
		s.members = make(map[string]*shape, len(f.Fields))
		for i := range f.Fields {
			member := shapeOf(&f.Fields[i], s.role)
			s.members[f.Fields[i].Name], s.loose = member, s.loose || member.loose
		}
	case tool.Array, tool.Map:
		s.element = shapeOf(&tool.Field{Type: f.Elem, Fields: f.Fields, Unit: f.Unit}, s.role)
		s.loose = s.loose || s.element.loose
	default:
	}
	return s
}

// varies reports whether a difference in the value leaves two hosts alike.
func (s *shape) varies() bool { return s.is(tool.RoleVolatile) || s.is(tool.RoleSum) }

// unknownIfAbsent reports whether s is a count that a host leaves out when it
// does not know it, and not when it is zero.
func (s *shape) unknownIfAbsent() bool {
	return s.is(tool.RoleSum) && s.field.Type == tool.Integer && !s.field.Scalar(nil).Known()
}

func (s *shape) is(role tool.Role) bool { return s != nil && s.role == role }

// part returns the shape of a member or an element, or nil for a plain value.
func (s *shape) part(name []byte) *shape {
	switch {
	case s == nil:
		return nil
	case s.element != nil:
		return s.element
	}
	return s.members[string(name)]
}

// keyed reports whether s is an object with fields that identify it.
func (s *shape) keyed() bool {
	return s != nil && s.members != nil &&
		slices.ContainsFunc(s.field.Fields, func(f tool.Field) bool { return f.Merge == tool.RoleKey })
}

// appendStable appends v without what varies. Two values are alike if this is equal.
func (s *shape) appendStable(dst, v value) value {
	if s == nil || !s.loose || !v.isObject() && !v.isArray() {
		return append(dst, v...)
	}
	dst = append(dst, v[0])
	for name, part := range v.parts() {
		if inner := s.part(name); !inner.varies() {
			dst = inner.appendStable(dst.next(name), part)
		}
	}
	return append(dst, v.closer())
}

// appendKey appends the fields that identify the object v.
func (s *shape) appendKey(dst, v value) value {
	for name, part := range v.parts() {
		if s.part(name).is(tool.RoleKey) {
			dst = append(append(append(dst, name...), part...), ',')
		}
	}
	return dst
}

// A digest stands for a value. Hosts choose the values, so it must resist forgery.
type digest [sha256.Size]byte
