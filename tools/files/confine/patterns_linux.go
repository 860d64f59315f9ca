package confine

import (
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/bmatcuk/doublestar/v4"

	"fleetmcp/tools/tool"
)

const globSyntax = "*?[{"

// grantedTargets returns what granted paths that are links, or lie behind links,
// stand for. Only links that root alone could have placed count: anyone else
// could point theirs anywhere.
func grantedTargets(patterns []string) (targets []string) {
	for _, pattern := range patterns {
		fixed, glob := splitGlob(pattern)
		if r := resolve(fixed, true); r.err == nil && !r.foreignLink {
			targets = append(targets, path.Join(escape(r.real), glob))
		}
	}
	return targets
}

// deniedNames returns a denied pattern, and the other names that links give to
// what it matches. What follows a "**" is matched by name alone, since finding
// every link there would take a walk of the whole tree.
func deniedNames(pattern string) []string {
	names := []string{pattern}
	var expand func(dir, rest string)
	expand = func(dir, rest string) {
		fixed, glob := splitGlob(rest)
		r := resolve(path.Join(dir, fixed), true)
		if r.aliases != nil {
			for _, name := range append(r.aliases, r.real) {
				names = append(names, path.Join(escape(name), glob))
			}
		}
		part, rest, _ := strings.Cut(glob, "/")
		if part == "" || part == "**" || r.err != nil || r.filesystem.isKernel() {
			return
		}
		entries, _ := os.ReadDir(r.real) // where this account cannot look, the pattern alone applies
		for _, entry := range entries {
			if doublestar.MatchUnvalidated(part, entry.Name()) && (rest != "" || entry.Type() == os.ModeSymlink) {
				expand(path.Join(dir, fixed, entry.Name()), "/"+rest)
			}
		}
	}
	expand("/", pattern)
	return names
}

// protectedCache spares every call the lookups: the node's own folders do not
// move while it runs.
var protectedCache sync.Map

func protectedNames(folder string) []string {
	names, ok := protectedCache.Load(folder)
	if !ok {
		names, _ = protectedCache.LoadOrStore(folder, deniedNames(folder))
	}
	return names.([]string)
}

// splitGlob cuts an absolute pattern before its first component with a wildcard.
func splitGlob(pattern string) (fixed, glob string) {
	i := strings.IndexAny(pattern, globSyntax)
	if i < 0 {
		return pattern, ""
	}
	start := strings.LastIndexByte(pattern[:i], '/') + 1
	return path.Clean("/" + pattern[:start]), pattern[start:]
}

// escape makes a pattern that matches only name.
func escape(name string) string {
	if !strings.ContainsAny(name, globSyntax) {
		return name
	}
	return tool.Literal(name)
}

func withinAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return tool.Within(pattern, name) })
}

// Holds reports whether name is dir or lies below it. Neither is a pattern.
func Holds(dir, name string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

func join(dir, name string) string {
	if dir == "/" {
		return dir + name
	}
	return dir + "/" + name
}
