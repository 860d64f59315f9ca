package render

import (
	"io"
	"slices"
	"strconv"
	"strings"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/tools/tool"
)

// The result fields that are shown as the text they are.
const (
	contentField = "content"
	stdoutField  = "stdout"
	stderrField  = "stderr"
	diffField    = "diff"
)

// result chooses the view that suits one result. A result that stands alone is
// written exactly; one under a heading always ends its last line.
func (p *Printer) result(v value, fields tool.Fields, alone bool) {
	if fields == nil && v.get("returned").present() { // a resource, whose tool is not known
		if i := slices.IndexFunc(v.items, func(item value) bool { return item.kind == '[' }); i >= 0 {
			fields = tool.Fields{{Name: v.names[i], Merge: tool.RoleRows}}
		}
	}
	switch {
	case isList(fields):
		p.list(v, fields)
	case p.Detailed:
		p.details(v, tool.Field{Fields: fields}, "")
	case v.get(stdoutField).present():
		p.output(v, fields, alone)
	case v.get(contentField).kind == '"':
		p.text(v.get(contentField).text, alone)
		p.caveats(v, fields)
	case len(v.items) == 1 && v.items[0].empty():
		p.remark(console.Dim, "no %s", strings.ReplaceAll(v.names[0], "_", " "))
	default:
		p.details(v, tool.Field{Fields: fields}, "")
	}
}

func isList(fields tool.Fields) bool { return rowsField(fields) != nil }

func rowsField(fields tool.Fields) *tool.Field { return (&tool.Description{Result: fields}).Rows() }

func (p *Printer) text(text string, exact bool) {
	p.write(p.Out.Text(text))
	if text != "" && !strings.HasSuffix(text, "\n") && (!exact || p.Out.Terminal) {
		p.line("")
	}
}

// output shows a command's streams as if it had run here.
func (p *Printer) output(v value, fields tool.Fields, alone bool) {
	p.text(v.get(stdoutField).text, alone)
	if job := v.get("job_id"); job.present() {
		p.line(console.Line(job.text))
		p.remark(console.Dim, "running in the background; follow it with: fleetctl get job %s -H '%s'", job.text, p.hosts)
	}
	if text := v.get(stderrField).text; text != "" {
		_ = p.buffer.Flush()
		if !strings.HasSuffix(text, "\n") && (!alone || p.Err.Terminal) {
			text += "\n"
		}
		for line := range strings.Lines(p.Err.Text(text)) {
			_, _ = io.WriteString(p.Err, console.Line(p.about)+line)
		}
	}
	p.caveats(v, fields)
}

// caveats reports what a text does not show about itself: that it is cut, or why it ended.
func (p *Printer) caveats(v value, fields tool.Fields) {
	var said []string
	for i, name := range v.names {
		item, f := v.items[i], member(tool.Field{Fields: fields}, name)
		words := strings.ReplaceAll(label(f), "_", " ")
		switch {
		case name == "timed_out" && v.get("note").present(): // the note says it
		case item.isTrue():
			said = append(said, words)
		case name == "signal" || strings.HasSuffix(name, "dropped_bytes") || name == "omitted_bytes":
			said = append(said, words+" "+p.cell(item, f))
		case name == "note":
			said = append(said, p.tell(item.text))
		}
	}
	if len(said) > 0 {
		p.remark(console.Yellow, "%s", strings.Join(said, "; "))
	}
}

// list shows a list tool's rows, and then what stands beside them.
func (p *Printer) list(v value, fields tool.Fields) {
	shown := false
	if !slices.ContainsFunc(fields, func(f tool.Field) bool { return f.Table == "" && v.get(f.Name).isRows() }) {
		p.remark(console.Dim, "no %s", strings.ReplaceAll(rowsField(fields).Name, "_", " "))
	}
	for _, f := range fields {
		if rows := v.get(f.Name); rows.isRows() && (f.Merge == tool.RoleRows || f.Name == patternsField) {
			p.separate(&shown)
			if p.Detailed {
				p.records(rows.items, f.Fields, "")
			} else {
				p.table(withContext(rows.items), f.Fields, "")
			}
			v = v.without(f.Name)
		}
	}
	p.beside(v, fields, shown)
	switch total, returned := v.get("total"), v.get("returned"); {
	case !v.get("truncated").isTrue():
	case v.get("next_cursor").present():
		p.remark(console.Yellow, "there is more; raise --limit, or go on with --cursor %s", v.get("next_cursor").text)
	case total.present() && returned.present() && total.text != returned.text:
		p.remark(console.Yellow, "%s of %s shown; raise --limit, or narrow it with --where", returned.text, total.text)
	default:
		p.remark(console.Yellow, "not all is shown; raise --limit, or ask for less")
	}
}

// beside shows the fields of a list's result other than its rows. Summaries are
// results; single values are remarks, which stand out if they say that something is missing.
func (p *Printer) beside(v value, fields tool.Fields, afterRows bool) {
	whole := tool.Field{Fields: fields}
	v = v.without("total", "returned", "truncated", "generated_at_utc", "next_cursor")
	results := value{kind: '{'}
	var facts, remarks []string
	for i, name := range v.names {
		item, f := v.items[i], member(whole, name)
		switch {
		case item.empty():
		case p.Detailed || p.Format == Wide && f.Table != "-" && !isNote(name):
			results = results.with(name, item)
		case f.Table != "" || item.kind == 'f' || f.Merge == tool.RoleText || slices.Contains([]string{"window", "sha256", "source", "kind", "selected", "exists", "groups_truncated"}, name):
		case isNote(name) && item.kind == '[':
			for _, note := range item.items {
				remarks = append(remarks, p.tell(p.cell(note, element(f))))
			}
		case isNote(name):
			remarks = append(remarks, p.tell(p.cell(item, f)))
		case item.kind == '{' && !item.isSpread() && !strings.HasPrefix(name, "counts_") || item.isRows():
			results = results.with(name, item)
		case item.isTrue() || item.kind == '[' || slices.Contains([]string{"denied", "skipped", "incomplete"}, name):
			remarks = append(remarks, label(f)+": "+p.cell(item, f))
		default:
			facts = append(facts, label(f)+": "+p.cell(item, f))
		}
	}
	if len(results.names) > 0 {
		p.separate(&afterRows)
		p.details(results, whole, "")
	}
	if facts != nil {
		p.remark(console.Dim, "%s", strings.Join(facts, ", "))
	}
	for _, remark := range remarks {
		p.remark(console.Yellow, "%s", remark)
	}
}

// withContext makes rows of the lines around each match of a search, as grep -C does.
func withContext(matches []value) (rows []value) {
	for _, match := range matches {
		line, _ := strconv.Atoi(match.get("line").text)
		add := func(first int, texts []value) {
			for i, text := range texts {
				rows = append(rows, value{}.with("line", value{kind: '0', text: strconv.Itoa(first + i)}).with("text", text))
			}
		}
		before := match.get("before").items
		add(line-len(before), before)
		rows = append(rows, match.without("before", "after"))
		add(line+1, match.get("after").items)
	}
	return rows
}

func isNote(name string) bool {
	return slices.Contains([]string{"note", "notes", "warning", "warnings", "hint"}, name)
}

// separate puts a blank line before all blocks but the first.
func (p *Printer) separate(started *bool) {
	if *started {
		p.line("")
	}
	*started = true
}

// ending says how a failed result failed, for its heading.
func ending(result value) string {
	if code := result.get("exit_code"); code.present() {
		return "exit " + code.text
	}
	return "failed"
}
