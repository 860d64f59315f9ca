package main

import (
	"slices"
	"strings"

	"fleetmcp/tools/tool"
)

// A pattern is one of a tool's commands, such as "restart service UNIT action=restart".
type pattern struct {
	words   []string
	slots   []slot
	presets map[string]string
}

// A slot is an argument that a positional word fills.
type slot struct {
	name     string
	optional bool
	rest     bool // it takes all remaining words
}

func parsePattern(text string, args tool.Fields) pattern {
	p := pattern{presets: map[string]string{}}
	for word := range strings.FieldsSeq(text) {
		name, value, isPreset := strings.Cut(word, "=")
		switch lower := strings.ToLower(word); {
		case isPreset:
			p.presets[name] = value
		case lower == word:
			p.words = append(p.words, word)
		default:
			p.slots = append(p.slots, slot{strings.Trim(lower, "[]."), word[0] == '[', strings.Contains(word, "...")})
		}
	}
	// A required argument can always be given as a word, whether or not the pattern says so.
	for _, f := range args {
		_, preset := p.presets[f.Name]
		if f.Required && !preset && f.Name != hostArgument && p.rest() == nil && !p.hasSlot(f.Name) {
			p.slots = append(p.slots, slot{name: f.Name, rest: f.Name == argvArgument})
		}
	}
	return p
}

func (p pattern) hasSlot(name string) bool {
	return slices.ContainsFunc(p.slots, func(s slot) bool { return s.name == name })
}

// rest returns the slot that takes all remaining words, or nil.
func (p pattern) rest() *slot {
	if n := len(p.slots); n > 0 && p.slots[n-1].rest {
		return &p.slots[n-1]
	}
	return nil
}

func (s slot) String() string {
	text := strings.ToUpper(s.name)
	if s.rest {
		text += "..."
	}
	if s.optional {
		return "[" + text + "]"
	}
	return text
}

// usage spells the slots for help.
func (p pattern) usage() string {
	var text strings.Builder
	for _, s := range p.slots {
		if s.name == argvArgument {
			text.WriteString(" [flags] --")
		}
		text.WriteString(" " + s.String())
	}
	return text.String()
}

// bind deals words out to the slots that flags left open, the required ones
// first. It returns what each slot got, and the words left over.
//
// dash is the number of words before "--", or -1. What follows it is a command
// line, so it all goes to the slot for the rest, and nothing else does.
func (p pattern) bind(words []string, dash int, given func(name string) bool) (bound map[string][]string, surplus []string) {
	bound = map[string][]string{}
	open := slices.DeleteFunc(slices.Clone(p.slots), func(s slot) bool { return given(s.name) })
	if rest := p.rest(); rest != nil && !given(rest.name) && dash >= 0 {
		if dash < len(words) {
			bound[rest.name] = words[dash:]
		}
		open, words = open[:len(open)-1], words[:dash]
	}
	spare := len(words)
	for _, s := range open {
		if !s.optional {
			spare--
		}
	}
	for _, s := range open {
		if len(words) == 0 || s.optional && spare <= 0 {
			continue
		}
		if s.optional {
			spare--
		}
		taken := 1
		if s.rest {
			taken = len(words)
		}
		bound[s.name], words = words[:taken], words[taken:]
	}
	return bound, words
}

// otherNumber is the plural of a singular noun, and the reverse.
func otherNumber(noun string) string {
	switch {
	case strings.HasSuffix(noun, "sses"):
		return strings.TrimSuffix(noun, "es")
	case strings.HasSuffix(noun, "ss"):
		return noun + "es"
	case strings.HasSuffix(noun, "s"):
		return strings.TrimSuffix(noun, "s")
	}
	return noun + "s"
}
