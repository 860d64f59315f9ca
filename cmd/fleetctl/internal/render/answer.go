package render

import (
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/fleet/merge"
	"fleetmcp/tools/tool"
)

const patternsField = "patterns"

func (p *Printer) answer(a *merge.Answer, fields tool.Fields) {
	if !isList(fields) && a.Rows != nil { // a resource, whose tool is not known
		fields = tool.Fields{{Name: "rows", Merge: tool.RoleRows}}
	}
	if !isList(fields) && a.Patterns != nil { // a log that is otherwise one text
		fields = append(tool.Fields{{Name: "rows", Merge: tool.RoleRows}}, fields...)
	}
	if isList(fields) && len(a.Groups) == 0 {
		if a.Counts.OK > 0 {
			p.list(mergedList(a, fields), fields)
		}
		p.besideByHost(a.Details, fields)
		if a.TruncatedOn != "" {
			p.remark(console.Yellow, "there are more rows on %s; raise --limit, or narrow it with --where", a.TruncatedOn)
		}
		return
	}
	started := false
	if isList(fields) && len(a.Rows)+len(a.Patterns) > 0 {
		p.list(mergedList(a, fields), fields)
		started = true
	}
	for _, g := range a.Groups {
		p.separate(&started)
		p.hosts = g.Hosts
		if !p.Out.Terminal {
			p.about = g.Hosts + ": " // the remarks will not be seen under the heading
		}
		result := valueOf(g.Result).without("host")
		p.heading(g, result, a.Groups[0])
		if g.Diff != "" {
			p.diff(g.Diff, "")
		} else {
			p.result(result, fields, false)
		}
	}
	p.about = ""
}

// mergedList gives merged rows the shape of one host's result.
func mergedList(a *merge.Answer, fields tool.Fields) value {
	list := valueOf(a.Fields).with(rowsField(fields).Name, arrayOf(a.Rows)).with(patternsField, arrayOf(a.Patterns))
	// The counts are of each host's rows, so they would not match the merged ones.
	if list = list.without("total", "returned"); a.Truncated && a.TruncatedOn == "" {
		list = list.with("truncated", value{kind: 't', text: "true"})
	}
	return list
}

func arrayOf(items []jsontext.Value) value {
	array := value{kind: '['}
	for _, item := range items {
		array.items = append(array.items, valueOf(item))
	}
	return array
}

// besideByHost shows what stands beside a list's rows on some hosts only.
func (p *Printer) besideByHost(groups []merge.Group, fields tool.Fields) {
	for _, g := range groups {
		// The heading is known to be wanted only once there is something under it.
		p.pending = func() {
			p.line("")
			p.heading(g, value{}, groups[0])
		}
		p.about = g.Hosts + ": "
		if g.Diff != "" {
			p.diff(g.Diff, "")
		} else {
			p.beside(valueOf(g.Result), fields, false)
		}
	}
	p.pending, p.about = nil, ""
}

// heading names the hosts of a group, as a rule across the terminal.
func (p *Printer) heading(g merge.Group, result value, first merge.Group) {
	const longestRule = 80
	var facts []string
	style := console.Cyan
	if g.Count > 1 {
		facts = append(facts, fmt.Sprintf("%d hosts", g.Count))
	}
	if g.Diff != "" {
		facts, style = append(facts, "differs from "+console.Shorten(first.Hosts, 40)), console.Yellow
	}
	if g.Status != "" {
		facts, style = append(facts, ending(result)), console.Red
	}
	title := g.Hosts
	if len(facts) > 0 {
		title += " (" + strings.Join(facts, ", ") + ")"
	}
	title = console.Line(title)
	rule := strings.Repeat("─", max(2, min(p.Out.Width, longestRule)-console.Width(title)-4))
	p.line(p.Out.Paint(console.Dim, "── ") + p.Out.Paint(style, title) + p.Out.Paint(console.Dim, " "+rule))
}

// Failures lists the hosts that gave no result, and counts all hosts if any did not succeed.
func (p *Printer) Failures(a *merge.Answer) {
	for _, e := range a.Errors {
		message := e.Message
		if e.MessageOf != "" {
			message = "as on " + e.MessageOf + ": " + message
		}
		if e.Status != tool.StatusDenied { // a refusal names tools as grants do
			p.tell(message)
		}
		style := console.Red
		if e.Status == tool.StatusSkipped || e.Status == tool.StatusUnknown {
			style = console.Yellow
		}
		if message = console.Escape(message); e.Code != string(e.Status) {
			message += p.Err.Paint(console.Dim, " ["+console.Line(e.Code)+"]")
		}
		fmt.Fprintln(p.Err, p.Err.Paint(style, console.Line(e.Hosts+": "+string(e.Status)+":")), message)
	}
	if a.Counts.OK != a.Counts.Selected {
		p.remark(console.Bold, "%s", tally(a.Counts))
	}
}

// tally spells out the counts that are not zero.
func tally(c merge.Counts) string {
	var parts []string
	names := []string{"ok", "failed", "denied", "unreachable", "unknown", "skipped"}
	for i, n := range []int{c.OK, c.Failed, c.Denied, c.Unreachable, c.Unknown, c.Skipped} {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, names[i]))
		}
	}
	if c.Selected == 1 {
		return "1 host: " + strings.Join(parts, ", ")
	}
	return fmt.Sprintf("%d hosts: %s", c.Selected, strings.Join(parts, ", "))
}
