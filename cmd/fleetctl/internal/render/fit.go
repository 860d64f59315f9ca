package render

import (
	"slices"
	"strings"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/tools/tool"
)

// The least that a column is narrowed to while others can still give way.
const (
	narrowest      = 12
	narrowestHosts = 16
	narrowestKey   = 24
	narrowestProse = 28
)

// wraps reports whether a column is never cut: prose is what the user came to
// read, and half a list of hosts is a wrong one.
func (c *column) wraps() bool { return c.prose() || c.namesHosts() }

func (c *column) prose() bool {
	return c.field.Merge == tool.RoleText ||
		slices.Contains([]string{"message", "pattern", "text", "evidence", "problem", "reason", "error", "unknown", "value"}, c.field.Name)
}

func (c *column) namesHosts() bool {
	return slices.Contains([]string{hostsField, missingField, unmatchedField}, c.field.Name)
}

// warns reports whether a column is a flag that few rows have, and that changes what they mean.
func (c *column) warns() bool {
	return slices.Contains([]string{"stuck", "overdue", "degraded", "health", "new"}, c.field.Name)
}

func (c *column) least() int {
	floor := narrowest
	switch {
	case c.numeric() || c.field.Type == tool.Time:
		return c.width
	case c.prose():
		floor = narrowestProse
	case c.field.Merge == tool.RoleKey:
		floor = narrowestKey
	case c.namesHosts():
		floor = narrowestHosts
	}
	return min(c.width, max(floor, console.Width(c.title)))
}

// fit narrows the columns of text until the table fits. If they would get too
// narrow, it first hides columns, from the right, but none that names a row or
// that the user asked about.
func fit(columns []*column, room int, asked []string) (shown []*column, hidden []string) {
	excess := func(width func(*column) int) int {
		total := len(gap) * (len(shown) - 1)
		for _, c := range shown {
			total += width(c)
		}
		return total - room
	}
	shown = columns
	for i := len(shown) - 1; i > 0 && excess((*column).least) > 0; i-- {
		c := shown[i]
		if !c.wraps() && !c.warns() && c.field.Merge != tool.RoleKey && !slices.Contains(asked, c.field.Name) {
			shown, hidden = slices.Delete(shown, i, i+1), slices.Insert(hidden, 0, c.title)
		}
	}
	for _, c := range shown {
		c.width = min(c.width, room)
	}
	// A name that is cut cannot be typed into the next command, so names give way late.
	spare := func(c *column) int {
		if c.field.Merge == tool.RoleKey && !c.prose() {
			return min(c.width-c.least(), 1)
		}
		return 2 * (c.width - c.least())
	}
	for over := excess(func(c *column) int { return c.width }); over > 0; over-- {
		roomiest := slices.MaxFunc(shown, func(a, b *column) int { return spare(a) - spare(b) })
		if spare(roomiest) == 0 {
			roomiest = slices.MaxFunc(shown, func(a, b *column) int { return a.width - b.width })
		}
		roomiest.width = max(2, roomiest.width-1)
	}
	return shown, hidden
}

// linesOf fits one cell to its column.
func (p *Printer) linesOf(c *column, cell string) []string {
	switch {
	case console.Width(cell) <= c.width:
		return []string{cell}
	case c.namesHosts():
		lines := console.Wrap(strings.ReplaceAll(cell, ",", ", "), c.width)
		for i := range lines {
			lines[i] = strings.ReplaceAll(lines[i], " ", "")
		}
		return lines
	case c.prose():
		return console.Wrap(cell, c.width)
	}
	p.narrowed = true
	if cell[0] == '/' && !strings.Contains(cell, " ") {
		return []string{console.ShortenPath(cell, c.width)}
	}
	return []string{console.Shorten(cell, c.width)}
}
