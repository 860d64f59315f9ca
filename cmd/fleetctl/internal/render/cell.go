package render

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/tools/tool"
)

const (
	unknown = "-"
	// priorityField is a number that people know by its name.
	priorityField = "priority"
)

// cell puts any value on one safe line.
func (p *Printer) cell(v value, f tool.Field) string {
	switch {
	case v.empty():
		return unknown
	case v.isSpread():
		return p.spread(v, f)
	case v.nested():
		return p.inline(v, f)
	case v.kind == 't':
		return "yes"
	case v.kind == 'f':
		return "no"
	case f.Name == priorityField && len(v.text) == 1 && v.text >= "0" && v.text <= "7":
		return []string{"emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"}[v.text[0]-'0']
	case v.kind == '0':
		return number(v.text, f.Unit)
	case f.Type == tool.Time:
		return p.time(v.text, f.Name)
	}
	return console.Line(strings.ReplaceAll(v.text, "\t", "    "))
}

func (p *Printer) inline(v value, f tool.Field) string {
	parts := make([]string, len(v.items))
	for i, item := range v.items {
		if v.kind == '[' {
			parts[i] = p.cell(item, element(f))
			if isCommandLine(f.Name) && (item.text == "" || strings.Contains(item.text, " ")) {
				parts[i] = "'" + console.Line(item.text) + "'"
			}
		} else {
			parts[i] = console.Line(v.names[i]) + "=" + p.cell(item, member(f, v.names[i]))
		}
	}
	switch {
	case v.kind == '[' && v.items[0].nested():
		return strings.Join(parts, "; ")
	case v.kind == '{' || isCommandLine(f.Name):
		return strings.Join(parts, " ")
	}
	return strings.Join(parts, ",")
}

func isCommandLine(name string) bool {
	return slices.Contains([]string{"argv", "cmdline", "command", "cmd", "args", "entrypoint"}, strings.ToLower(name))
}

// element describes the items of a list or a map.
func element(f tool.Field) tool.Field {
	if f.Name == "commands" { // of a grant
		f.Name = "argv"
	}
	return tool.Field{Name: f.Name, Type: f.Elem, Fields: f.Fields, Unit: f.Unit}
}

// member describes one member of an object or a map, declared or not.
func member(f tool.Field, name string) tool.Field {
	if f.Type == tool.Map {
		return element(f)
	}
	for _, declared := range f.Fields {
		if declared.Name == name {
			return declared
		}
	}
	return tool.Field{Name: name}
}

// spread shows a field that differs between the hosts of one row.
func (p *Printer) spread(v value, f tool.Field) string {
	var text string
	if v.get("min").present() {
		low, high := p.cell(v.get("min"), f), p.cell(v.get("max"), f)
		if text = low; low != high {
			if strings.HasSuffix(high, " ago") {
				low = strings.TrimSuffix(low, " ago")
			}
			if strings.HasPrefix(low, "in ") {
				high = strings.TrimPrefix(high, "in ")
			}
			text = low + ".." + high
		}
	} else if examples := v.get("examples").items; len(examples) > 0 {
		if text = p.cell(examples[0], f); v.get("distinct").text != "1" {
			text = "(1 of " + v.get("distinct").text + ") " + text
		}
	}
	if hosts := v.get("stands_out"); hosts.present() && len(v.get("examples").items) > 0 {
		text = p.cell(v.get("examples").items[0], f) + " (not on " + hosts.text + ")"
	} else if hosts.present() {
		text += " (median " + p.cell(v.get("median"), f) + ", high: " + hosts.text + ")"
	}
	if hosts := v.get("stands_out_low"); hosts.present() {
		text += " (low: " + hosts.text + ")"
	}
	if more := v.get("stands_out_more"); more.present() {
		text += " (and " + more.text + " more)"
	}
	if absent := v.get("absent"); absent.present() {
		text += " (" + absent.text + " unknown)"
	}
	return console.Line(text)
}

func number(text, unit string) string {
	n, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil:
		return text
	case unit == "bytes":
		return size(n)
	case unit == "seconds":
		return span(n)
	case unit == "percent":
		return decimals(n, 1) + "%"
	case strings.Contains(text, ".") && math.Abs(n) >= 0.01:
		return decimals(n, 2)
	}
	return text
}

func decimals(n, most float64) string {
	scale := math.Pow(10, most)
	return strconv.FormatFloat(math.Round(n*scale)/scale, 'f', -1, 64)
}

// size writes bytes as df -h does.
func size(n float64) string {
	const prefixes = "BKMGTPE"
	power := 0
	for ; math.Abs(n) >= 1023.5 && power < len(prefixes)-1; power++ {
		n /= 1024
	}
	if power > 0 && math.Abs(n) < 9.95 {
		return fmt.Sprintf("%.1f%c", n, prefixes[power])
	}
	return fmt.Sprintf("%.0f%c", n, prefixes[power])
}

// span writes seconds in their two largest units.
func span(seconds float64) string {
	const minute, hour, day = 60, 3600, 86400
	switch whole := int64(seconds); {
	case seconds < 0:
		return "-" + span(-seconds)
	case seconds > 0 && seconds < 1:
		return decimals(seconds*1000, 1) + "ms"
	case whole < minute:
		return decimals(seconds, 1) + "s"
	case whole < hour:
		return fmt.Sprintf("%dm%02ds", whole/minute, whole%minute)
	case whole < day:
		return fmt.Sprintf("%dh%02dm", whole/hour, whole%hour/minute)
	case whole < 100*day:
		return fmt.Sprintf("%dd%02dh", whole/day, whole%day/hour)
	default:
		return fmt.Sprintf("%dd", whole/day)
	}
}

// time shows an age, but the moment itself where the view has room and for a
// log's entries, which people match against other records.
func (p *Printer) time(text, name string) string {
	moment, err := time.Parse(time.RFC3339Nano, text)
	if err != nil {
		return console.Line(text)
	}
	switch {
	case p.Format == Wide || p.Detailed:
		return moment.UTC().Format(time.RFC3339)
	case strings.HasPrefix(name, "time"):
		return moment.UTC().Format("Jan 02 15:04:05Z")
	}
	return p.age(moment)
}

// moment shows a time where there is room for both the time itself and its age.
func (p *Printer) moment(v value, f tool.Field) string {
	at, err := time.Parse(time.RFC3339Nano, v.text)
	if err != nil || f.Type != tool.Time {
		return p.cell(v, f)
	}
	return at.UTC().Format(time.RFC3339) + " (" + p.age(at) + ")"
}

func (p *Printer) age(moment time.Time) string {
	switch age := p.Now.Sub(moment).Truncate(time.Second); {
	case age == 0:
		return "now"
	case age < 0:
		return "in " + span(-age.Seconds())
	default:
		return span(age.Seconds()) + " ago"
	}
}

// label is a field's name less the unit, which its value shows.
func label(f tool.Field) string {
	name := strings.TrimSuffix(f.Name, "_utc")
	if f.Unit != "" {
		for _, suffix := range []string{"_bytes", "_seconds", "_sec"} {
			name = strings.TrimSuffix(name, suffix)
		}
	}
	return console.Line(strings.Replace(name, "_percent", "%", 1))
}

// styleOf colours the words that say how a thing is doing.
func styleOf(f tool.Field, text string) console.Style {
	if text == unknown {
		return console.Dim
	}
	switch f.Name[strings.LastIndexByte(f.Name, '_')+1:] {
	case "state", "status", "result", "severity", "priority", "health":
	default:
		return console.Plain
	}
	switch text {
	case "active", "running", "up", "ok", "healthy", "succeeded":
		return console.Green
	case "failed", "down", "unreachable", "denied", "unhealthy", "degraded", "critical", "emerg", "alert", "crit", "err", "exit-code":
		return console.Red
	case "activating", "deactivating", "auto-restart", "restarting", "suspect", "paused", "warning", "unknown", "skipped":
		return console.Yellow
	}
	return console.Plain
}
