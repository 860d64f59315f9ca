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

// warns reports whether a column says that something is wrong with some row.
func (c *column) warns() bool {
	flag := slices.Contains([]string{"stuck", "overdue", "degraded", "new"}, c.field.Name)
	return slices.ContainsFunc(c.cells, func(cell string) bool {
		style := styleOf(c.field, cell)
		return flag && cell == "yes" || style == console.Red || style == console.Yellow
	})
}

// uniform reports whether several rows all say the same.
func (c *column) uniform() bool {
	return len(c.cells) > 2 && !slices.ContainsFunc(c.cells, func(cell string) bool { return cell != c.cells[0] })
}

func (c *column) least() int {
	floor := narrowest
	switch {
	case c.numeric() || c.field.Type == tool.Time:
		return c.width
	case c.prose() && !slices.Contains(c.cells, unknown):
		floor = narrowestProse
	case c.field.Merge == tool.RoleKey:
		floor = narrowestKey
	case c.namesHosts():
		floor = narrowestHosts
	}
	return min(c.width, max(floor, console.Width(c.title)))
}

func (c *column) full() int { return c.width }

// spanOf is the width of a table whose columns are so wide.
func spanOf(columns []*column, width func(*column) int) int {
	total := len(gap) * (len(columns) - 1)
	for _, c := range columns {
		total += width(c)
	}
	return total
}

// choose keeps the columns that name a row, warn, or that the user asked about,
// and adds others from the left while there is room. Those that say the same in
// every row come last.
func choose(columns []*column, room int, asked []string) (shown []*column, hidden []string) {
	kept := slices.DeleteFunc(slices.Clone(columns), func(c *column) bool {
		return c != columns[0] && !c.wraps() && !c.warns() && c.field.Merge != tool.RoleKey && !slices.Contains(asked, c.field.Name)
	})
	for _, uniform := range []bool{false, true} {
		for _, c := range columns {
			if c.uniform() == uniform && !slices.Contains(kept, c) && spanOf(append(kept, c), (*column).least) <= room {
				kept = append(kept, c)
			}
		}
	}
	for _, c := range columns {
		if slices.Contains(kept, c) {
			shown = append(shown, c)
		} else {
			hidden = append(hidden, c.title)
		}
	}
	return shown, hidden
}

// fit shortens titles, hides columns and narrows the rest until the table fits.
func fit(columns []*column, room int, asked []string) (shown []*column, hidden []string) {
	if spanOf(columns, (*column).full) <= room {
		return columns, nil
	}
	for _, c := range columns {
		c.entitle(strings.NewReplacer("_STATE", "", "_COUNT", "S", "_ADDRESS", "").Replace(c.title))
	}
	shown, hidden = choose(columns, room, asked)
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
	for over := spanOf(shown, (*column).full) - room; over > 0; over-- {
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
