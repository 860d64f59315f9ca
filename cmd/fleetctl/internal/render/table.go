package render

import (
	"slices"
	"strings"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/tools/tool"
)

const gap = "  "

type column struct {
	field tool.Field
	title string
	cells []string
	width int
}

// The members that merging adds to a row.
const (
	hostsField     = "hosts"
	missingField   = "missing_on"
	unmatchedField = "unmatched_on"
)

func (c *column) numeric() bool {
	return (c.field.Type == tool.Integer || c.field.Type == tool.Number) && c.field.Name != priorityField
}

// entitle sets the title, and the width that it and the cells need.
func (c *column) entitle(title string) {
	c.title, c.width = title, console.Width(title)
	for _, cell := range c.cells {
		c.width = max(c.width, console.Width(cell))
	}
}

// columns lays out the fields that the format shows and that some row has.
func (p *Printer) columns(rows []value, fields tool.Fields) []*column {
	shown := tool.Fields{{Name: hostsField}}
	for _, f := range fields {
		if f.Name != hostsField && (f.Table == "" || f.Table == "wide" && p.Format == Wide || slices.Contains(p.Asked, f.Name)) {
			shown = append(shown, f)
		}
	}
	if len(fields) == 0 {
		shown = append(shown, undeclared(rows)...)
	}
	var columns []*column
	for _, f := range append(shown, tool.Field{Name: missingField}, tool.Field{Name: unmatchedField}) {
		if !slices.ContainsFunc(rows, func(row value) bool { return !row.get(f.Name).empty() }) {
			continue
		}
		c := &column{field: f}
		for _, row := range rows {
			c.cells = append(c.cells, p.cell(row.get(f.Name), f))
		}
		c.entitle(strings.ToUpper(label(f)))
		columns = append(columns, c)
	}
	return columns
}

// undeclared finds the fields of rows that nothing describes.
func undeclared(rows []value) (fields tool.Fields) {
	seen := map[string]bool{hostsField: true, missingField: true, unmatchedField: true}
	for _, row := range rows {
		for _, name := range row.names {
			if !seen[name] {
				seen[name], fields = true, append(fields, tool.Field{Name: name})
			}
		}
	}
	return fields
}

// table writes rows, fitted to the terminal unless the format is wide.
func (p *Printer) table(rows []value, fields tool.Fields, indent string) {
	columns := p.columns(rows, fields)
	if len(columns) == 0 {
		return
	}
	if p.Out.Width > 0 && p.Format != Wide {
		var hidden []string
		columns, hidden = fit(columns, p.Out.Width-len(indent), p.Asked)
		for _, title := range hidden {
			if !slices.Contains(p.hidden, title) {
				p.hidden = append(p.hidden, title)
			}
		}
	}
	cells := make([][]string, len(columns))
	for i, c := range columns {
		cells[i] = []string{console.Shorten(c.title, c.width)}
	}
	p.row(columns, cells, indent, func(int) console.Style { return console.Bold })
	for r := range rows {
		for i, c := range columns {
			cells[i] = p.linesOf(c, c.cells[r])
		}
		p.row(columns, cells, indent, func(i int) console.Style { return columns[i].style(r) })
	}
}

func (c *column) style(row int) console.Style {
	switch {
	case c.cells[row] == unknown:
		return console.Dim
	case c.field.Name == hostsField:
		return console.Cyan
	case c.field.Name == missingField || c.field.Name == unmatchedField:
		return console.Yellow
	}
	return styleOf(c.field, c.cells[row])
}

// row writes one row, which takes as many lines as its tallest cell.
func (p *Printer) row(columns []*column, cells [][]string, indent string, style func(column int) console.Style) {
	for n := range len(slices.MaxFunc(cells, func(a, b []string) int { return len(a) - len(b) })) {
		line, owed := indent, 0 // spaces are owed until text follows, so no line ends in them
		for i, c := range columns {
			text := ""
			if n < len(cells[i]) {
				text = cells[i][n]
			}
			spare := c.width - console.Width(text)
			if c.numeric() {
				owed, spare = owed+spare, 0
			}
			if text != "" {
				line, owed = line+strings.Repeat(" ", owed)+p.Out.Paint(style(i), text), 0
			}
			owed += spare + len(gap)
		}
		p.line(line)
	}
}
