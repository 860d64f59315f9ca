package merge

import (
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/aymanbagabas/go-udiff/lcs"

	"fleetmcp/tools/tool"
)

const contextLines = 2

// An outline is the stable part of a result in a form that can be compared by line.
type outline struct {
	lines []string          // such as `interfaces[eth0].mtu: 1500`
	texts map[string]string // the text fields, by path
}

func outlineOf(s *shape, v value) *outline {
	o := &outline{texts: map[string]string{}}
	o.add("", s, v)
	return o
}

func (o *outline) add(path string, s *shape, v value) {
	switch {
	case s.varies():
	case s.is(tool.RoleText) && v.isString() && o.texts[path] == "":
		o.texts[path] = v.text()
	case v.isObject() && len(v) > len("{}"):
		for name, part := range v.parts() {
			o.add(strings.TrimPrefix(path+"."+string(name), "."), s.part(name), part)
		}
	case v.isArray():
		for _, element := range v.parts() {
			if inner := s.part(nil); inner.keyed() {
				o.add(path+"["+keyText(inner, element)+"]", inner, element)
			} else {
				o.lines = append(o.lines, path+"[]: "+string(inner.appendStable(nil, element)))
			}
		}
	default:
		o.lines = append(o.lines, path+": "+string(v))
	}
}

func keyText(s *shape, object value) string {
	var keys []string
	for name, part := range object.parts() {
		if s.part(name).is(tool.RoleKey) {
			keys = append(keys, strings.Trim(string(part), `"`)) // left escaped, so that it stays on its line
		}
	}
	return strings.Join(keys, " ")
}

// diff says how other differs from o: first the fields, as "-" and "+" lines,
// then each text as a unified diff. It is empty if the two have too little in
// common for a diff to help.
func (o *outline) diff(other *outline) string {
	var out strings.Builder
	changed := 0
	for _, d := range lcs.DiffLines(o.lines, other.lines) {
		for _, line := range o.lines[d.Start:d.End] {
			out.WriteString("-" + line + "\n")
		}
		for _, line := range other.lines[d.ReplStart:d.ReplEnd] {
			out.WriteString("+" + line + "\n")
		}
		changed += d.End - d.Start
	}
	alike := 2*changed <= len(o.lines)
	paths := slices.AppendSeq(slices.Collect(maps.Keys(o.texts)), maps.Keys(other.texts))
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		before, after := o.texts[path], other.texts[path]
		if before == after {
			alike = alike || before != ""
			continue
		}
		if path == "diff" { // nobody can read a diff of two diffs
			return ""
		}
		edits := udiff.Lines(before, after)
		removed := 0
		for _, edit := range edits {
			removed += edit.End - edit.Start
		}
		unified, err := udiff.ToUnified(path, path, before, edits, contextLines)
		if err != nil || before != "" && removed == len(before) {
			return ""
		}
		out.WriteString(unified)
		alike = alike || before != ""
	}
	if !alike {
		return ""
	}
	return out.String()
}
