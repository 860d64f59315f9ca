package render

import (
	"slices"
	"strings"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/tools/tool"
)

const (
	step = "  "
	// widestLabel keeps one long name from pushing every value to the right.
	widestLabel = 32
)

// details writes an object as aligned "name: value" lines, with what is nested below its name.
func (p *Printer) details(v value, f tool.Field, indent string) {
	labels, widest := make([]string, len(v.names)), 0
	for i, name := range v.names {
		labels[i] = console.Line(name) + ":"
		if f.Type != tool.Map {
			labels[i] = strings.Replace(label(member(f, name)), "%", " %", 1) + ":"
		}
		if !v.items[i].empty() && !p.isBlock(v.items[i], member(f, name)) {
			widest = max(widest, min(console.Width(labels[i]), widestLabel))
		}
	}
	for i, item := range v.items {
		field := member(f, v.names[i])
		if examples := item.get("examples").items; item.isSpread() && len(examples) > 0 && p.isBlock(examples[0], field) {
			labels[i], item = strings.TrimSuffix(labels[i], ":")+" (1 of "+console.Line(item.get("distinct").text)+"):", examples[0]
		}
		switch {
		case item.blank():
		case p.isBlock(item, field):
			p.line(indent + p.Out.Paint(console.Bold, labels[i]))
			p.block(item, field, indent+step)
		default:
			text := p.moment(item, field)
			head := indent + p.Out.Paint(console.Bold, labels[i]) + strings.Repeat(" ", max(1, widest+1-console.Width(labels[i])))
			room := p.room(len(indent) + widest + 1)
			if !strings.Contains(text, " ") {
				room = 0 // a hash or a path in two pieces cannot be copied
			}
			for _, line := range console.Wrap(text, room) {
				p.line(head + p.Out.Paint(styleOf(field, text), line))
				head = indent + strings.Repeat(" ", widest+1)
			}
		}
	}
}

// room is the width to wrap text to after a margin, or 0 for no wrapping.
func (p *Printer) room(margin int) int {
	if p.Format == Wide || p.Out.Width-margin < narrowestProse {
		return 0
	}
	return p.Out.Width - margin
}

// isBlock reports whether a value needs lines of its own.
func (p *Printer) isBlock(v value, f tool.Field) bool {
	const longestInlineList = 60
	switch v.kind {
	case '{':
		return !v.isSpread() && (f.Merge != tool.RoleSum || f.Type != tool.Map || len(p.cell(v, f)) > longestInlineList)
	case '[':
		return !isCommandLine(f.Name) && (v.items != nil && v.items[0].nested() || len(p.cell(v, f)) > longestInlineList)
	default:
		return strings.Contains(v.text, "\n")
	}
}

func (p *Printer) block(v value, f tool.Field, indent string) {
	switch {
	case v.kind == '{':
		p.details(v, f, indent)
	case v.isRows() && (slices.ContainsFunc(v.items, hasRows) || manyLists(f.Fields)):
		p.records(v.items, f.Fields, indent)
	case v.isRows():
		p.table(v.items, f.Fields, indent)
	case v.kind == '[':
		for _, item := range v.items {
			p.line(indent + p.cell(item, element(f)))
		}
	case f.Name == diffField:
		p.diff(v.text, indent)
	default:
		for line := range strings.Lines(console.Escape(v.text)) {
			p.line(indent + strings.TrimSuffix(line, "\n"))
		}
	}
}

func hasRows(row value) bool { return slices.ContainsFunc(row.items, value.isRows) }

// manyLists reports whether rows, such as grants, are too bushy for a table.
func manyLists(fields tool.Fields) bool {
	lists := slices.DeleteFunc(slices.Clone(fields), func(f tool.Field) bool { return f.Type != tool.Array })
	return len(lists) > 5
}

// records writes rows one below the other, in full.
func (p *Printer) records(rows []value, fields tool.Fields, indent string) {
	for i, row := range rows {
		if i > 0 {
			p.line("")
		}
		p.details(row, tool.Field{Fields: fields}, indent)
	}
}

func (p *Printer) diff(text, indent string) {
	for _, obvious := range []string{contentField, stdoutField} {
		text = strings.TrimPrefix(text, "--- "+obvious+"\n+++ "+obvious+"\n")
	}
	for line := range strings.Lines(p.Out.Text(text)) {
		style := console.Plain
		switch {
		case strings.HasPrefix(line, "@@"):
			style = console.Dim
		case line[0] == '+':
			style = console.Green
		case line[0] == '-':
			style = console.Red
		}
		p.line(indent + p.Out.Paint(style, strings.TrimSuffix(line, "\n")))
	}
}
