package tool

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Kind names a list by which a grant limits tools.
type Kind string

// The kinds, spelt as in policy.toml.
const (
	Paths        Kind = "paths"
	Units        Kind = "units"
	Containers   Kind = "containers"
	Prune        Kind = "prune"
	Sysctls      Kind = "sysctls"
	Destinations Kind = "destinations"
	Commands     Kind = "commands"
)

// Targets is what a call's arguments touch.
type Targets struct {
	// Paths, Prune, Sysctls and Commands are checked before the call is sent,
	// and again before the body runs.
	Paths    []Path
	Prune    []string
	Sysctls  []string
	Commands [][]string
	// AnyCommand says that the call amounts to running anything.
	AnyCommand bool
	// Units, Containers and Destinations have other names that only the machine
	// knows, so only the body can check them.
	Units        []string
	Containers   []string
	Destinations []string
	// Account is the account to run as, where an argument implies one.
	Account string
}

// Limit is the lists of one grant. An empty list allows nothing: where an
// omitted list means everything, the policy has spelt that out by now.
type Limit struct {
	// Source names the grant and its side, for refusals.
	Source       string     `json:"source,omitzero" toml:"-"`
	Paths        []string   `json:"paths,omitzero" toml:"paths,omitempty"`
	DenyPaths    []string   `json:"deny_paths,omitzero" toml:"deny_paths,omitempty"`
	Units        []string   `json:"units,omitzero" toml:"units,omitempty"`
	Containers   []string   `json:"containers,omitzero" toml:"containers,omitempty"`
	Prune        []string   `json:"prune,omitzero" toml:"prune,omitempty"`
	Sysctls      []string   `json:"sysctls,omitzero" toml:"sysctls,omitempty"`
	Destinations []string   `json:"destinations,omitzero" toml:"destinations,omitempty"`
	Commands     [][]string `json:"commands,omitzero" toml:"commands,omitempty"`
}

// Everything returns the limit that allows all.
func Everything() Limit {
	all := []string{"*"}
	return Limit{
		Paths: []string{"/"}, Units: all, Containers: all, Prune: all, Sysctls: all,
		Destinations: all, Commands: [][]string{{"**"}},
	}
}

// List returns the list of that kind, or nil for Commands.
func (l *Limit) List(kind Kind) []string {
	switch kind {
	case Paths:
		return l.Paths
	case Units:
		return l.Units
	case Containers:
		return l.Containers
	case Prune:
		return l.Prune
	case Sysctls:
		return l.Sysctls
	case Destinations:
		return l.Destinations
	default:
		return nil
	}
}

// Has reports whether the list of that kind allows anything.
func (l *Limit) Has(kind Kind) bool {
	return len(l.List(kind)) > 0 || kind == Commands && len(l.Commands) > 0
}

func (l *Limit) allows(kind Kind, names []string) bool {
	if kind == Paths && anyWithin(l.DenyPaths, names) {
		return false
	}
	for _, pattern := range l.List(kind) {
		for _, name := range names {
			if matches(kind, pattern, name) {
				return true
			}
		}
	}
	return false
}

// Limits is every limit on one call: the gateway's grant and the node's. All must allow.
type Limits struct {
	Grants []Limit `json:"grants"`
	// Protected are the product's own folders, which no grant opens.
	Protected []string `json:"protected,omitempty"`
}

// Allows reports whether an object may be used, given all the names that it
// goes by: one that matches is enough. Paths are matched as they are spelt,
// so a caller passes the real path of what it has opened.
func (ls Limits) Allows(kind Kind, names ...string) bool {
	for i := range ls.Grants {
		if !ls.Grants[i].allows(kind, names) {
			return false
		}
	}
	return len(ls.Grants) > 0 && (kind != Paths || !anyWithin(ls.Protected, names))
}

// Check is Allows with a refusal that names the grant. The first name is the one shown.
func (ls Limits) Check(kind Kind, names ...string) error {
	if ls.Allows(kind, names...) {
		return nil
	}
	for i := range ls.Grants {
		if l := &ls.Grants[i]; kind == Paths && anyWithin(l.DenyPaths, names) {
			return Denied(CodeOutsideLimit, "%q is in the deny_paths that apply to %s", names[0], l.Source)
		} else if !l.allows(kind, names) {
			return l.Refuse(kind, fmt.Sprintf("%q", names[0]))
		}
	}
	if len(ls.Grants) == 0 {
		return Denied(CodeOutsideLimit, "no grant allows %q", names[0])
	}
	return Denied("protected_path", "%q is fleetmcp's own configuration, state or audit log, which no grant opens", names[0])
}

// Refuse returns the refusal of something outside the list of that kind.
func (l *Limit) Refuse(kind Kind, what string) error {
	list := fmt.Sprintf("%q", l.List(kind))
	if kind == Commands {
		list = fmt.Sprintf("%q", l.Commands)
	}
	return Denied(CodeOutsideLimit, "%s does not allow %s: its %s are %s", l.Source, what, kind, list)
}

// Unlimited reports whether every grant allows everything of that kind, so
// that a listing needs no filter. For Commands it means [["**"]].
func (ls Limits) Unlimited(kind Kind) bool {
	for i := range ls.Grants {
		if !ls.Grants[i].unlimited(kind) {
			return false
		}
	}
	return len(ls.Grants) > 0 && (kind != Paths || len(ls.Protected) == 0)
}

func (l *Limit) unlimited(kind Kind) bool {
	switch kind {
	case Commands:
		return slices.ContainsFunc(l.Commands, func(p []string) bool { return len(p) == 1 && p[0] == "**" })
	case Paths:
		return slices.Contains(l.Paths, "/") && len(l.DenyPaths) == 0
	default:
		return slices.Contains(l.List(kind), "*")
	}
}

// CheckTargets refuses the targets that can be judged without the machine.
func (ls Limits) CheckTargets(t Targets) error {
	for _, p := range t.Paths {
		if err := ls.Check(Paths, string(p)); err != nil {
			return err
		}
	}
	for _, kind := range t.Prune {
		if err := ls.Check(Prune, kind); err != nil {
			return err
		}
	}
	for _, key := range t.Sysctls {
		if err := ls.Check(Sysctls, key); err != nil {
			return err
		}
	}
	if len(ls.Grants) == 0 && (t.AnyCommand || t.Commands != nil) {
		return Denied(CodeOutsideLimit, "no grant allows this command")
	}
	for i := range ls.Grants {
		l := &ls.Grants[i]
		if t.AnyCommand && !l.unlimited(Commands) {
			return l.Refuse(Commands, `this call, which can run anything and so needs commands = [["**"]]`)
		}
		for _, argv := range t.Commands {
			if !slices.ContainsFunc(l.Commands, func(pattern []string) bool { return matchArgv(pattern, argv) }) {
				return l.Refuse(Commands, nameCommand(argv))
			}
		}
	}
	return nil
}

// nameCommand names a command in a refusal, which is audited. Its arguments may
// hold secrets, and so may a whole command line that was sent as the program.
func nameCommand(argv []string) string {
	if len(argv) == 0 || strings.ContainsAny(argv[0], " \t\n=@") {
		return "this command (argv takes the program, then each argument apart)"
	}
	return fmt.Sprintf("%.200q with these arguments", argv[0])
}

// matchArgv compares word by word: "*" is any one argument, and "**" the rest.
func matchArgv(pattern, argv []string) bool {
	for i, word := range pattern {
		if word == "**" {
			return true
		}
		if i >= len(argv) || word != "*" && word != argv[i] {
			return false
		}
	}
	return len(pattern) == len(argv)
}

func matches(kind Kind, pattern, name string) bool {
	switch {
	case kind == Paths:
		return Within(pattern, name)
	case pattern == "*", pattern == name:
		return true
	case kind == Units && (pattern+".service" == name || Glob(pattern+".service", name)):
		return true
	case kind == Sysctls && strings.HasPrefix(name, pattern+"."):
		return true
	}
	return Glob(pattern, name)
}

// Glob matches a name, in which "/" is an ordinary character, against a shell pattern.
func Glob(pattern, name string) bool {
	ok, _ := path.Match(strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(name, "/", "\x00"))
	return ok
}

// Within reports whether a clean absolute path is the file or tree that the
// pattern names. In a pattern "*" stays inside one name, and "**" spans folders.
func Within(pattern, name string) bool {
	if rest, ok := strings.CutPrefix(name, pattern); ok && (rest == "" || rest[0] == '/' || pattern == "/") {
		return true
	}
	return strings.ContainsAny(pattern, "*?[{") &&
		(doublestar.MatchUnvalidated(pattern, name) || doublestar.MatchUnvalidated(pattern+"/**", name))
}

func anyWithin(patterns, names []string) bool {
	for _, pattern := range patterns {
		for _, name := range names {
			if Within(pattern, name) {
				return true
			}
		}
	}
	return false
}

// Literal returns the pattern that matches a path as it is spelt, glob characters included.
func Literal(path string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`, `{`, `\{`, `}`, `\}`).Replace(path)
}
