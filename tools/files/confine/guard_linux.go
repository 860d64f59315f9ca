package confine

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/tool"
)

// Reasons why an entry is not opened or visited, beside the kernel's own.
var (
	ErrDenied    = errors.New("denied by policy")
	ErrMagicLink = errors.New("leads through a link of /proc, such as root, cwd or fd")
	ErrChanged   = errors.New("changed by something else during the call")
	ErrStuck     = errors.New("on a mount that does not answer")
	ErrTooDeep   = errors.New("nested too deeply")
)

// A Guard holds the path limits of one call.
type Guard struct {
	limits tool.Limits
	// Both hold patterns, under every name that links give them.
	denied, protected []string
}

// NewGuard returns the guard of a call with those limits.
func NewGuard(limits tool.Limits) *Guard {
	g := &Guard{limits: limits}
	for i := range limits.Grants {
		for _, pattern := range limits.Grants[i].DenyPaths {
			if !slices.Contains(g.denied, pattern) {
				g.denied = append(g.denied, deniedNames(pattern)...)
			}
		}
	}
	for _, folder := range limits.Protected {
		g.protected = append(g.protected, protectedNames(folder)...)
	}
	return g
}

// Find returns the entry that a path leads to, links followed. The entry need
// not exist. The caller closes it.
func (g *Guard) Find(spelt tool.Path) (*Entry, error) { return g.find(string(spelt), true) }

// FindLink is like Find, but a link in the last place is itself the entry.
func (g *Guard) FindLink(spelt tool.Path) (*Entry, error) { return g.find(string(spelt), false) }

func (g *Guard) find(spelt string, follow bool) (*Entry, error) {
	if err := g.limits.Check(tool.Paths, spelt); err != nil {
		return nil, err
	}
	// Limits come before any other error, which would tell what exists outside.
	r := resolve(spelt, follow)
	if err := g.checkGranted(spelt, r.real); err != nil {
		return nil, err
	}
	if err := g.checkNotDenied(spelt, append(r.aliases, r.real)...); err != nil {
		return nil, err
	}
	if r.err != nil {
		return nil, r.err
	}
	e := &Entry{guard: g, Dir: -1, Name: path.Base(r.real), spelt: spelt, real: r.real, filesystem: r.filesystem}
	err := e.pin()
	if err == nil && follow && e.Type == unix.S_IFLNK {
		err = ErrChanged
	}
	if err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

func (g *Guard) checkGranted(spelt, real string) error {
	for i := range g.limits.Grants {
		grant := &g.limits.Grants[i]
		if !withinAny(grant.Paths, real) && !withinAny(grantedTargets(grant.Paths), real) {
			if spelt == real {
				return grant.Refuse(tool.Paths, fmt.Sprintf("%q", spelt))
			}
			return grant.Refuse(tool.Paths, fmt.Sprintf("the place to which a link takes %q", spelt))
		}
	}
	return nil
}

func (g *Guard) checkNotDenied(spelt string, names ...string) error {
	for _, name := range names {
		if withinAny(g.protected, name) {
			return tool.Denied("protected_path", "%q is fleetmcp's own configuration, state or audit log, which no grant opens", spelt)
		}
		if withinAny(g.denied, name) {
			return tool.Denied(tool.CodeOutsideLimit, "%q is, under this name or another, in the deny_paths of your grants", spelt)
		}
	}
	return nil
}

// CheckBelow refuses a name below e, given as "/a/b", if it is denied.
func (e *Entry) CheckBelow(name string) error {
	return e.guard.checkNotDenied(e.Path()+name, slices.Compact([]string{e.Path() + name, e.Real() + name})...)
}

// MayHoldDenied reports whether any path below e, existing or not, could be
// denied. For a link it reports whether a denied path leads through it, since
// without the link that path's target would be open.
func (e *Entry) MayHoldDenied() bool {
	mayHold := func(pattern string) bool {
		fixed, glob := splitGlob(pattern)
		return Holds(e.Real(), fixed) || Holds(e.Path(), fixed) ||
			glob != "" && e.Type != unix.S_IFLNK && (Holds(fixed, e.Real()) || Holds(fixed, e.Path()))
	}
	return slices.ContainsFunc(e.guard.denied, mayHold) || slices.ContainsFunc(e.guard.protected, mayHold)
}

// CouldRedirectGrant reports whether an entry of the given type, if put at e,
// could bring a link to the name of a granted path and so widen the grant.
func (e *Entry) CouldRedirectGrant(fileType uint16) bool {
	for i := range e.guard.limits.Grants {
		for _, pattern := range e.guard.limits.Grants[i].Paths {
			fixed, _ := splitGlob(pattern)
			r := resolve(fixed, true)
			for _, name := range append(r.aliases, r.real) {
				if Holds(e.Real(), name) && (fileType == unix.S_IFLNK || fileType == unix.S_IFDIR && name != e.Real()) {
					return true
				}
			}
		}
	}
	return false
}
