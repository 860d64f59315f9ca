// Package render shows answers: as JSON or YAML for programs, and as tables,
// text and diffs for people. All that it knows of a tool is its description.
//
// Results go to stdout. Failures of hosts, and remarks on what is left out, go to stderr.
package render

import (
	"bufio"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/fleet/merge"
	"fleetmcp/tools/tool"
)

// A Format is a value of -o. The zero value is the table.
type Format string

// The formats besides the table.
const (
	Wide Format = "wide"
	JSON Format = "json"
	YAML Format = "yaml"
)

// Formats lists what Set accepts.
func Formats() []string { return []string{"table", string(Wide), string(JSON), string(YAML)} }

// Set, String and Type make a Format a flag.
func (f *Format) Set(name string) error {
	if name = strings.ToLower(name); !slices.Contains(Formats(), name) {
		return fmt.Errorf("choose from %s", strings.Join(Formats(), ", "))
	}
	*f = Format(strings.TrimPrefix(name, "table"))
	return nil
}

func (f *Format) String() string { return string(*f) }

// Type names the flag's value in help.
func (*Format) Type() string { return "format" }

// ForPrograms reports whether the format is JSON or YAML.
func (f *Format) ForPrograms() bool { return *f == JSON || *f == YAML }

// A Printer shows one answer.
type Printer struct {
	*console.Console
	Format Format
	Now    time.Time
	// Detailed shows every field, one below the other.
	Detailed bool
	// Asked are the fields that the user chose, filtered or sorted by. A table always shows them.
	Asked []string
	// Heard, if set, is told of each failure and note that goes to stderr.
	Heard func(message string)

	buffer *bufio.Writer
	// narrowed says that cells were cut to fit the terminal, and hidden which columns were left out.
	narrowed bool
	hidden   []string
	// pending writes a heading before the next output, and about leads each remark.
	pending func()
	about   string
	// hosts are those whose result is being shown.
	hosts string
}

// Result shows a tool's own result, or any JSON object that fields describe.
func (p *Printer) Result(data []byte, fields tool.Fields) error {
	return p.print(data, func() error {
		v, err := parse(data)
		if err == nil {
			p.hosts = v.get("host").text
			p.result(v.without("host"), fields, true)
		}
		return err
	})
}

// Answer shows the answer of many hosts, which is given both as it came and decoded.
func (p *Printer) Answer(data []byte, answer *merge.Answer, fields tool.Fields) error {
	err := p.print(data, func() error {
		p.answer(answer, fields)
		return nil
	})
	p.Failures(answer)
	return err
}

// Value shows a Go value, with fields for its table.
func (p *Printer) Value(v any, fields tool.Fields) error {
	data, err := json.Marshal(v, json.Deterministic(true))
	if err != nil {
		return err
	}
	return p.print(data, func() error {
		if parsed := valueOf(data); parsed.isRows() {
			p.table(parsed.items, fields, "")
		} else if parsed.kind == '{' {
			p.details(parsed, tool.Field{Fields: fields}, "")
		}
		return nil
	})
}

func (p *Printer) print(data []byte, forPeople func() error) error {
	switch p.Format {
	case JSON:
		return p.json(data)
	case YAML:
		return p.yaml(data)
	default:
	}
	p.buffer = bufio.NewWriterSize(p.Out, 32<<10)
	if err := forPeople(); err != nil {
		return err
	}
	if p.hidden != nil {
		p.remark(console.Dim, "no room for %s; -o wide shows all", strings.Join(p.hidden, ", "))
	} else if p.narrowed {
		p.remark(console.Dim, "cut to fit the terminal; -o wide shows all")
	}
	return p.buffer.Flush() // it remembers an earlier failure, such as a full disk
}

func (p *Printer) line(text string) { p.write(text + "\n") }

func (p *Printer) write(text string) {
	if heading := p.pending; heading != nil {
		p.pending = nil
		heading()
	}
	_, _ = p.buffer.WriteString(text)
}

// remark writes to stderr, after all that stdout has had so far.
func (p *Printer) remark(style console.Style, format string, args ...any) {
	if p.buffer != nil {
		_ = p.buffer.Flush()
	}
	p.Err.Say(style, "%s%s", p.about, fmt.Sprintf(format, args...))
}

// tell passes on a server's message, and returns it.
func (p *Printer) tell(message string) string {
	if p.Heard != nil {
		p.Heard(message)
	}
	return message
}
