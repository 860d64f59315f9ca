// Package wire packs the requests that every call sends twice, to a node and
// on to its worker. As JSON they were a fifth of all that a small call costs a
// host. A type lists its fields once, in a function that both packs and unpacks.
package wire

import (
	"encoding/binary"
	"errors"

	"fleetmcp/tools/tool"
)

// ErrMalformed means that bytes are not what Pack makes of the same fields.
var ErrMalformed = errors.New("a request is malformed")

// Coder packs or unpacks each field that it is shown.
type Coder struct {
	data              []byte
	unpacking, failed bool
}

// Pack returns the fields as bytes.
func Pack(fields func(*Coder)) []byte {
	c := Coder{data: make([]byte, 0, 256)}
	fields(&c)
	return c.data
}

// Unpack sets the fields. Those of type []byte share data's memory.
func Unpack(data []byte, fields func(*Coder)) error {
	c := Coder{data: data, unpacking: true}
	if fields(&c); c.failed || len(c.data) > 0 {
		return ErrMalformed
	}
	return nil
}

// Int codes a number.
func (c *Coder) Int(n *int64) {
	if !c.unpacking {
		c.data = binary.AppendVarint(c.data, *n)
		return
	}
	var size int
	if *n, size = binary.Varint(c.data); size <= 0 {
		c.data, c.failed = nil, true
		return
	}
	c.data = c.data[size:]
}

// Bool codes a truth value.
func (c *Coder) Bool(b *bool) {
	var n int64
	if *b {
		n = 1
	}
	if c.Int(&n); c.unpacking {
		*b = n == 1
	}
}

// length codes how many things follow, each of at least one byte.
func (c *Coder) length(of int) int {
	n := int64(of)
	if c.Int(&n); c.unpacking && (n < 0 || n > int64(len(c.data))) {
		c.data, c.failed, n = nil, true, 0
	}
	return int(n)
}

// Bytes codes bytes.
func (c *Coder) Bytes(b *[]byte) {
	if n := c.length(len(*b)); !c.unpacking {
		c.data = append(c.data, *b...)
	} else if n > 0 {
		*b, c.data = c.data[:n:n], c.data[n:]
	}
}

// String codes a string.
func (c *Coder) String(s *string) {
	if n := c.length(len(*s)); c.unpacking {
		*s, c.data = string(c.data[:n]), c.data[n:]
	} else {
		c.data = append(c.data, *s...)
	}
}

// Strings codes a list of strings.
func (c *Coder) Strings(list *[]string) { List(c, list, (*Coder).String) }

// List codes a list. It grows as its elements come, so a false length costs no memory.
func List[T any](c *Coder, list *[]T, element func(*Coder, *T)) {
	for i, n := 0, c.length(len(*list)); i < n && !c.failed; i++ {
		if c.unpacking {
			*list = append(*list, *new(T))
		}
		element(c, &(*list)[i])
	}
}

// Limit codes the lists of a grant.
func (c *Coder) Limit(l *tool.Limit) {
	c.String(&l.Source)
	for _, list := range [...]*[]string{&l.Paths, &l.DenyPaths, &l.Units, &l.Containers, &l.Prune, &l.Sysctls, &l.Destinations} {
		c.Strings(list)
	}
	List(c, &l.Commands, (*Coder).Strings)
}
