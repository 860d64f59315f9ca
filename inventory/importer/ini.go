package importer

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

type iniReader struct {
	*ansible
	section, name, literal *regexp.Regexp

	current *group
	kind    string // of the current section: hosts, children or vars
	// declared are the groups that have a section of hosts or children.
	declared map[*group]bool
	named    []*group
}

func (a *ansible) readINI(data []byte) error {
	r := iniReader{
		ansible: a, current: a.group("ungrouped", 0), kind: "hosts",
		section: regexp.MustCompile(`^\[([^:\]\s]+)(?::(\w+))?\]\s*(?:#.*)?$`),
		name:    regexp.MustCompile(`^([^:\]\s#]+)\s*(?:#.*)?$`),
		literal: regexp.MustCompile(`^(?:([1-9][0-9]*)|'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)")\s*(?:#.*)?$`),
	}
	r.declared = map[*group]bool{r.current: true, a.group("all", 0): true}
	number := 0
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))) {
		number++
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' || line[0] == ';' {
			continue
		}
		if err := r.read(line, number); err != nil {
			return err
		}
	}
	for _, g := range r.named {
		if !r.declared[g] {
			return errorAt(g.line, "group %.80q has no section of its own; check its spelling, or add [%.80s]", g.name, g.name)
		}
	}
	return nil
}

// read takes one line. Its errors quote no value, which could be a password.
func (r *iniReader) read(line string, number int) error {
	if m := r.section.FindStringSubmatch(line); m != nil {
		r.current, r.kind = r.group(m[1], number), cmp.Or(m[2], "hosts")
		if r.kind != "hosts" && r.kind != "children" && r.kind != "vars" {
			return errorAt(number, "a section is [GROUP], [GROUP:children] or [GROUP:vars], not %.80s", line)
		}
		r.declared[r.current] = r.declared[r.current] || r.kind != "vars"
		r.named = append(r.named, r.current)
		return nil
	}
	switch {
	case line[0] == '[' && line[len(line)-1] == ']':
		return errorAt(number, "%.80s is not a section; a group's name has no spaces", line)
	case r.kind == "vars":
		key, value, ok := strings.Cut(line, "=")
		if !ok {
			return errorAt(number, "a variable is written KEY=VALUE")
		}
		r.current.vars[strings.TrimSpace(key)] = r.value(strings.TrimSpace(value))
	case r.kind == "children":
		m := r.name.FindStringSubmatch(line)
		if m == nil {
			return errorAt(number, "a line of [%.80s:children] is the name of one group", r.current.name)
		}
		child := r.group(m[1], number)
		child.parents, r.named = append(child.parents, r.current), append(r.named, child)
	default:
		return r.readHost(line, number)
	}
	return nil
}

func (r *iniReader) readHost(line string, number int) error {
	words, err := splitWords(line, true)
	if err != nil {
		return lineError{number, err}
	}
	if strings.Contains(words[0], "=") {
		return errorAt(number, "a host's name must come first, then a plain space, then KEY=VALUE; a group's variables go under [GROUP:vars]")
	}
	vars := variables{}
	for i, word := range words[1:] {
		key, value, ok := strings.Cut(word, "=")
		if !ok {
			return errorAt(number, "word %d is not KEY=VALUE; write one host to a line, and quote a value that has spaces", i+2)
		}
		vars[key] = r.value(value)
	}
	return r.addHosts(words[0], r.current, vars, number)
}

// value reads a number or a quoted string as Python does, and all else as it stands.
func (r *iniReader) value(text string) *string {
	if text == "None" {
		return new("")
	}
	m := r.literal.FindStringSubmatch(text)
	if m == nil {
		return &text
	}
	var out strings.Builder
	for rest := m[1] + m[2] + m[3]; rest != ""; {
		quote := byte(0)
		if len(rest) > 1 && rest[0] == '\\' && (rest[1] == '"' || rest[1] == '\'') {
			quote = rest[1]
		}
		c, _, tail, err := strconv.UnquoteChar(rest, quote)
		if err != nil { // Python keeps the backslash of an escape that it does not know
			c, tail = rune(rest[0]), rest[1:]
		}
		out.WriteRune(c)
		rest = tail
	}
	return new(out.String())
}
