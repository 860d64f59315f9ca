package policyfile

import (
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// span is a stretch of a document's text.
type span struct{ start, end int }

// statement is a table's header, or a key with its value.
type statement struct {
	span
	path []string // from the top of the document
	// own are the parts of the path that are spelt in this statement.
	own []span
	// kind is Table for a header, and else that of the value.
	kind unstable.Kind
	// value is where that starts.
	value int
	// items are the value if it is a string, or the strings in it.
	items []item
	// inline says that the statement is within braces.
	inline bool
}

type item struct {
	span
	text string
}

// document is TOML text, and where its statements are.
type document struct {
	text       string
	statements []statement
}

func parse(text []byte) (*document, error) {
	d := &document{text: string(text)}
	var p unstable.Parser
	// Blanks in place of a byte order mark keep the offsets true.
	if rest, ok := strings.CutPrefix(d.text, bom); ok {
		text = []byte(strings.Repeat(" ", len(bom)) + rest)
	}
	var table []string
	for p.Reset(text); p.NextExpression(); {
		if node := p.Expression(); node.Kind == unstable.KeyValue {
			d.addValue(node, table, false)
		} else {
			s := keyed(node, nil)
			s.kind, s.span = unstable.Table, span{s.own[0].start, s.own[len(s.own)-1].end}
			d.statements, table = append(d.statements, s), s.path
		}
	}
	return d, p.Error()
}

const bom = "\ufeff"

func spanOf(node *unstable.Node) span {
	return span{int(node.Raw.Offset), int(node.Raw.Offset + node.Raw.Length)}
}

func keyed(node *unstable.Node, table []string) statement {
	s := statement{path: slices.Clone(table)}
	for parts := node.Key(); parts.Next(); {
		s.path, s.own = append(s.path, string(parts.Node().Data)), append(s.own, spanOf(parts.Node()))
	}
	return s
}

func (d *document) addValue(node *unstable.Node, table []string, inline bool) {
	s, value := keyed(node, table), node.Value()
	s.span, s.kind, s.inline = spanOf(node), value.Kind, inline
	s.value = s.end - len(strings.TrimLeft(d.text[s.own[len(s.own)-1].end:s.end], " \t="))
	if value.Kind == unstable.String {
		s.items = []item{{spanOf(value), string(value.Data)}}
	}
	for children := value.Children(); children.Next(); {
		if child := children.Node(); child.Kind == unstable.String {
			s.items = append(s.items, item{spanOf(child), string(child.Data)})
		} else if child.Kind == unstable.KeyValue {
			d.addValue(child, s.path, true)
		}
	}
	d.statements = append(d.statements, s)
}

// of reports whether the statement is, or is part of, a user. As in loading,
// letter case matters in names, and not in our own keys.
func (s statement) of(user string) bool {
	return len(s.path) >= 2 && strings.EqualFold(s.path[0], "users") && s.path[1] == user
}

// list finds one of a user's lists.
func (d *document) list(user, key string) (statement, bool) {
	for _, s := range slices.Backward(d.statements) {
		if s.of(user) && len(s.path) == 3 && strings.EqualFold(s.path[2], key) {
			return s, true
		}
	}
	return statement{}, false
}

// lines widens a span to whole lines.
func (d *document) lines(s span) span {
	s.start = 1 + strings.LastIndexByte(d.text[:s.start], '\n')
	if s.start == 0 && strings.HasPrefix(d.text, bom) {
		s.start = len(bom)
	}
	line, _, ended := strings.Cut(d.text[s.end:], "\n")
	if s.end += len(line); ended {
		s.end++
	}
	return s
}

// commaAfter returns where the comma after a list's element is, or -1.
func (d *document) commaAfter(element span) int {
	for rest := d.text[element.end:]; ; _, rest, _ = strings.Cut(rest, "\n") {
		if rest = strings.TrimLeft(rest, " \t\r\n"); rest[0] == ',' {
			return len(d.text) - len(rest)
		} else if rest[0] != '#' {
			return -1
		}
	}
}

// put replaces a span, in the document's own line ends. Places after it are no longer true.
func (d *document) put(at span, text string) {
	if strings.Contains(d.text, "\r\n") {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	d.text = d.text[:at.start] + text + d.text[at.end:]
}

func (d *document) insert(at int, text string) { d.put(span{at, at}, text) }

// insertLines inserts after a line, which may be the last and lack its end.
func (d *document) insertLines(at int, text string) {
	if at > 0 && d.text[at-1] != '\n' {
		text = "\n" + text
	}
	d.insert(at, text)
}

func (d *document) blank(s span) bool { return strings.TrimSpace(d.text[s.start:s.end]) == "" }
