package docker

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"fleetmcp/tools/docker/engine"
	"fleetmcp/tools/tool"
)

// shortID is how much of an id is shown, and how much must be given. With
// less, a name such as "db01" would on some host be the start of another's id.
const shortID = 12

func shorten(id string) string {
	id = strings.TrimPrefix(id, "sha256:")
	return id[:min(len(id), shortID)]
}

// containerName is an argument that names a container, or gives its id.
type containerName string

// UnmarshalText refuses what no container can be called.
func (n *containerName) UnmarshalText(text []byte) error {
	name := strings.TrimPrefix(string(text), "/") // as inspect shows it
	if !isName(name, "_.-") {
		return fmt.Errorf("%.80q is not a container's name or id: list_docker shows them", text)
	}
	*n = containerName(name)
	return nil
}

func (n containerName) targets() tool.Targets { return tool.Targets{Containers: []string{string(n)}} }

// isName reports whether s is a letter or digit, and then those or the given punctuation.
func isName(s, punctuation string) bool {
	for i, r := range s {
		alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
		if !alphanumeric && (i == 0 || !strings.ContainsRune(punctuation, r)) {
			return false
		}
	}
	return s != "" && len(s) <= 512
}

func isHex(s string) bool { return s != "" && strings.Trim(s, "0123456789abcdef") == "" }

// container returns the one container that a name means, if the grant allows it.
func (s session) container(ctx context.Context, name containerName) (*Object, error) {
	return s.resolve(ctx, kindContainers, string(name))
}

// resolve returns the one object that a name or an id means. A name wins over an id.
func (s session) resolve(ctx context.Context, kind, name string) (*Object, error) {
	if kind == kindContainers {
		if o := s.allowedByName(ctx, name); o != nil {
			return o, nil
		}
	}
	objects, err := s.objects(ctx, kind, true)
	if err != nil {
		return nil, err
	}
	var named, numbered []*Object
	var known []string
	id := strings.TrimPrefix(name, "sha256:")
	for i := range objects {
		o := &objects[i]
		switch {
		case o.Name == name || slices.Contains(o.aliases, name):
			named = append(named, o)
		case kind != kindVolumes && strings.HasPrefix(o.fullID, id) && (o.allowed || len(id) >= shortID):
			numbered = append(numbered, o)
		}
		if o.allowed {
			known = append(known, o.Name)
		}
	}
	found := named
	if len(found) == 0 {
		found = numbered
	}
	// An image has a row for each of its tags.
	found = slices.CompactFunc(found, func(a, b *Object) bool { return a.fullID == b.fullID })

	noun := strings.TrimSuffix(kind, "s")
	switch {
	case len(found) > 1:
		return nil, tool.Failed("ambiguous_"+noun, "%q fits %d %s: give a full name or id, as list_docker shows them", name, len(found), kind)
	case len(found) == 1 && len(named) == 0 && len(id) < shortID:
		return nil, tool.Failed(noun+"_not_found", "no %s is named %q, and an id needs %d characters: that of %s is %s",
			noun, name, shortID, found[0].Name, shorten(found[0].fullID))
	case len(found) == 1 && found[0].allowed:
		return found[0], nil
	case len(found) == 1 && kind == kindContainers:
		return nil, s.call.Limits.Check(tool.Containers, found[0].Name)
	case kind == kindContainers && !s.call.Limits.Allows(tool.Containers, name) && (!isHex(id) || len(id) < shortID):
		// The same answer whether it exists or not.
		return nil, s.call.Limits.Check(tool.Containers, name)
	case kind != kindContainers && !s.call.Limits.Unlimited(tool.Containers):
		return nil, tool.Denied(tool.CodeOutsideLimit, "none of the containers that the grant lists uses the %s %q: it needs containers = [\"*\"]", noun, name)
	}
	return nil, tool.Failed(noun+"_not_found", "there is no %s %q%s", noun, name, tool.Suggest(name, known))
}

// allowedByName spares the usual call the list of all containers. Whatever it
// does not find, the whole list explains.
func (s session) allowedByName(ctx context.Context, name string) *Object {
	var found []engine.Container
	query := url.Values{"all": {"true"}, "filters": engine.Filter("name", "^/?"+regexp.QuoteMeta(name)+"$")}
	if !s.call.Limits.Allows(tool.Containers, name) || s.Get(ctx, "/containers/json", query, &found) != nil {
		return nil
	}
	for i := range found {
		if found[i].Name() == name {
			return new(containerObject(&found[i]))
		}
	}
	return nil
}

// mustRun refuses what only a running container can do.
func (o *Object) mustRun() error {
	if o.State == stateRunning {
		return nil
	}
	return tool.Failed("container_not_running", "container %s is %s, not running: see manage_container", o.Name, o.State)
}
