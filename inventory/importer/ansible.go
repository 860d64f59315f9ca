package importer

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"fleetmcp/inventory"
)

const (
	// GroupLabel is the label whose values are a host's Ansible groups.
	GroupLabel = "group"

	askAnsible  = "have Ansible read it: ansible-inventory -i INVENTORY --list | fleetctl import -"
	vaultHeader = "$ANSIBLE_VAULT"
	// maxNesting bounds groups within groups, and variables within variables.
	maxNesting = 64
)

var errTooMany = fmt.Errorf("it has more than %d hosts; split it", maxHosts)

// An ansible is an Ansible inventory, whatever its syntax was.
type ansible struct {
	groups map[string]*group
	hosts  map[string]*member
	order  []*member
	// listed says that Ansible wrote the inventory, with every variable in its place.
	listed bool
	// mentions counts the hosts that were read, and bounds the work that ranges and aliases can ask for.
	mentions int
}

type group struct {
	name    string
	line    int
	parents []*group
	// vars are from the inventory, and folderVars from group_vars.
	vars, folderVars variables
	depth            int // 0 until it is known
}

type member struct {
	name   string
	line   int
	groups []*group
	// vars has each layer of the host's variables, the strongest last.
	vars []variables
}

// variables hold text, or nil for a value that is encrypted or is no single value.
type variables map[string]*string

func newAnsible() *ansible {
	return &ansible{groups: map[string]*group{}, hosts: map[string]*member{}}
}

func (a *ansible) group(name string, line int) *group {
	if a.groups[name] == nil {
		a.groups[name] = &group{name: name, line: line, vars: variables{}}
	}
	return a.groups[name]
}

// addHosts adds the hosts of a pattern such as "w[01:09:2].lan:2222" to a group.
func (a *ansible) addHosts(pattern string, g *group, vars variables, line int) error {
	names, port, err := expandPattern(pattern)
	if err != nil {
		return lineError{line, err}
	}
	for _, name := range names {
		h := a.hosts[name]
		if h == nil {
			h = &member{name: name, line: line}
			if port != "" { // Ansible heeds a port only where a host is first named
				h.vars = []variables{{"ansible_port": &port}}
			}
			a.hosts[name], a.order = h, append(a.order, h)
		}
		if h.groups = append(h.groups, g); len(vars) > 0 {
			h.vars = append(h.vars, vars)
		}
	}
	return a.count(len(names))
}

func (a *ansible) count(mentions int) error {
	if a.mentions += mentions; len(a.hosts) > maxHosts || a.mentions > 20*maxHosts {
		return errTooMany
	}
	return nil
}

var patternWithPort = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:\[(.+)\]|((?:[^:\[\]]|\[[^\]]*\])+)):([0-9]+)$`)
})

func expandPattern(pattern string) (names []string, port string, err error) {
	if len(pattern) > 1024 {
		return nil, "", fmt.Errorf("%.40q... is too long for a host", pattern)
	}
	rest := pattern
	if m := patternWithPort().FindStringSubmatch(pattern); m != nil {
		rest, port = m[1]+m[2], m[3]
	}
	names = []string{""}
	for rest != "" {
		text, after, opened := strings.Cut(rest, "[")
		bounds, after, closed := strings.Cut(after, "]")
		items := []string{""}
		if opened {
			if items = expandRange(bounds, maxHosts/len(names)); !closed || items == nil {
				return nil, "", fmt.Errorf("%.80q has a range that is malformed, empty or over %d hosts; write one as [01:09], [1:9:2] or [a:f]", pattern, maxHosts)
			}
		}
		longer := make([]string, 0, len(names)*len(items))
		for _, name := range names {
			for _, item := range items {
				longer = append(longer, name+text+item)
			}
		}
		names, rest = longer, after
	}
	return names, port, nil
}

// expandRange lists BEGIN:END[:STEP], or returns nil.
func expandRange(bounds string, most int) (items []string) {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	parts := append(strings.Split(bounds, ":"), "1")
	if len(parts) < 3 || len(parts) > 4 {
		return nil
	}
	number := func(text string) int {
		if n, err := strconv.ParseUint(text, 10, 30); err == nil {
			return int(n)
		}
		return -1
	}
	begin, end := cmp.Or(parts[0], "0"), parts[1]
	low, high, step := number(begin), number(end), number(parts[2])
	item := strconv.Itoa
	switch {
	case low < 0 && len(begin) == 1 && len(end) == 1:
		low, high = strings.Index(letters, begin), strings.Index(letters, end)
		item = func(i int) string { return letters[i : i+1] }
	case begin[0] == '0' && len(begin) > 1:
		if len(begin) != len(end) {
			return nil
		}
		item = func(i int) string { return fmt.Sprintf("%0*d", len(begin), i) }
	}
	if low < 0 || step < 1 || (high-low)/step >= most {
		return nil
	}
	for i := low; i <= high; i += step {
		items = append(items, item(i))
	}
	return items
}

// measure finds how far g is from the group all, by its longest way.
func (g *group) measure(nesting int) error {
	if g.depth > 0 || g.name == "all" {
		return nil
	}
	if nesting > maxNesting {
		return errorAt(g.line, "group %.80q is among its own children; break the loop", g.name)
	}
	depth := 1
	for _, parent := range g.parents {
		if err := parent.measure(nesting + 1); err != nil {
			return err
		}
		depth = max(depth, parent.depth+1)
	}
	g.depth = depth
	return nil
}

func (g *group) priority() int {
	if text := g.vars["ansible_group_priority"]; text != nil {
		if n, err := strconv.Atoi(*text); err == nil {
			return n
		}
	}
	return 1
}

// groupsOf returns every group that h is in, the weakest first.
func (a *ansible) groupsOf(h *member) []*group {
	all, ungrouped := a.group("all", 0), a.group("ungrouped", 0)
	groups, seen := []*group{all}, map[*group]bool{all: true, ungrouped: true}
	for pending := slices.Clone(h.groups); len(pending) > 0; pending = pending[1:] {
		if g := pending[0]; !seen[g] {
			seen[g], groups, pending = true, append(groups, g), append(pending, g.parents...)
		}
	}
	if len(groups) == 1 {
		return append(groups, ungrouped)
	}
	slices.SortFunc(groups, func(x, y *group) int {
		return cmp.Or(x.depth-y.depth, cmp.Compare(x.priority(), y.priority()), strings.Compare(x.name, y.name))
	})
	return groups
}

func (a *ansible) candidates(sshConfig string) ([]*candidate, error) {
	for _, g := range a.groups {
		if err := g.measure(0); err != nil {
			return nil, err
		}
	}
	hosts := make([]*candidate, len(a.order))
	for i, h := range a.order {
		c := &candidate{Host: inventory.Host{Name: h.name, Via: inventory.ViaSSHD}, line: h.line}
		var layers, folderLayers []variables
		var names []string
		for _, g := range a.groupsOf(h) {
			layers, folderLayers = append(layers, g.vars), append(folderLayers, g.folderVars)
			if g.name != "all" && g.name != "ungrouped" {
				names = append(names, g.name)
			}
		}
		// The label is there even with no value, which says that the host is in no group.
		slices.Sort(names)
		c.Labels = inventory.Labels{GroupLabel: names}
		vars := scope{layers: slices.Concat(layers, folderLayers, h.vars, []variables{{"inventory_hostname": &h.name}})}
		if c.problem = c.Labels.Validate(); c.problem == nil {
			c.problem = vars.describe(c, sshConfig)
		}
		hosts[i] = c
	}
	return hosts, nil
}
