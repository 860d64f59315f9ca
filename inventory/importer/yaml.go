package importer

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
)

// parseYAML returns the one document in data, or an empty node.
func parseYAML(data []byte) (*yaml.Node, error) {
	var document, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(withoutBOM(data)))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return &yaml.Node{Tag: "!!null"}, nil
	} else if err != nil {
		return nil, err
	}
	if err := decoder.Decode(&second); !errors.Is(err, io.EOF) {
		return nil, errorAt(second.Line, "there is more after the first YAML document; remove the '---' between them")
	}
	return document.Content[0], nil
}

func (a *ansible) readYAML(data []byte) error {
	root, err := parseYAML(data)
	if err != nil {
		return err
	}
	return a.readGroups(root)
}

type pair struct{ key, value *yaml.Node }

// pairs lists a mapping, with aliases and merge keys resolved. A list, or a
// single name, gives keys that have no value.
func (a *ansible) pairs(n *yaml.Node, nesting int) (pairs []pair, err error) {
	if n = resolve(n); nesting > maxNesting {
		return nil, errorAt(n.Line, "this holds itself; break the loop")
	}
	none := &yaml.Node{Tag: "!!null"}
	switch {
	case n.Tag == "!!null":
		return nil, nil
	case n.Kind == yaml.ScalarNode:
		return []pair{{n, none}}, nil
	case n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			if item = resolve(item); item.Kind != yaml.ScalarNode {
				return nil, errorAt(item.Line, "a name was expected here; write NAME: and its settings beneath, with no '-'")
			}
			pairs = append(pairs, pair{item, none})
		}
		return pairs, a.count(len(pairs))
	}
	seen := map[string]bool{}
	var merged []*yaml.Node
	for both := range slices.Chunk(n.Content, 2) {
		switch key, value := resolve(both[0]), resolve(both[1]); {
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.Tag == "!!merge":
			merged = append(merged, value)
		case seen[key.Value]:
			return nil, errorAt(key.Line, "%.80q is here twice, and Ansible would drop the first; join them", key.Value)
		default:
			pairs, seen[key.Value] = append(pairs, pair{key, value}), true
		}
	}
	for _, other := range merged {
		more, err := a.pairs(other, nesting+1)
		if err != nil {
			return nil, err
		}
		for _, p := range more {
			if !seen[p.key.Value] {
				pairs, seen[p.key.Value] = append(pairs, p), true
			}
		}
	}
	return pairs, a.count(1 + len(pairs)/20) // a host may well have twenty variables
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func (a *ansible) readGroups(root *yaml.Node) error {
	if root.Kind != yaml.MappingNode && root.Tag != "!!null" {
		return errorAt(root.Line, "an inventory is a mapping of groups, such as all: with hosts: beneath")
	}
	groups, err := a.pairs(root, 0)
	if err != nil {
		return err
	}
	var meta *yaml.Node
	for _, p := range groups {
		switch {
		case p.key.Value == "_meta":
			meta = p.value
		case p.key.Value == "plugin" && p.value.Kind == yaml.ScalarNode:
			return errorAt(p.key.Line, "it configures an inventory plugin; %s", askAnsible)
		default:
			if _, err := a.readGroup(p, 0); err != nil {
				return err
			}
		}
	}
	if a.listed = meta != nil; a.listed {
		return a.readMeta(meta)
	}
	return nil
}

func (a *ansible) readGroup(p pair, nesting int) (*group, error) {
	g := a.group(p.key.Value, p.key.Line)
	if p.value.Kind != yaml.MappingNode && p.value.Tag != "!!null" {
		return nil, errorAt(p.key.Line, "group %.80q must hold hosts:, children: or vars:", g.name)
	}
	sections, err := a.pairs(p.value, nesting)
	for _, section := range sections {
		switch section.key.Value {
		case "hosts":
			err = a.readHosts(section.value, g)
		case "children":
			err = a.readChildren(section.value, g, nesting)
		case "vars":
			var vars variables
			vars, err = a.readVariables(section.value)
			maps.Copy(g.vars, vars)
		default:
			err = errorAt(section.key.Line, "group %.80q has %.80q, but a group holds only hosts:, children: and vars:; check the indentation", g.name, section.key.Value)
		}
		if err != nil {
			break
		}
	}
	return g, err
}

func (a *ansible) readChildren(n *yaml.Node, parent *group, nesting int) error {
	children, err := a.pairs(n, 0)
	for _, p := range children {
		child, err := a.readGroup(p, nesting+1)
		if err != nil {
			return err
		}
		child.parents = append(child.parents, parent)
	}
	return err
}

func (a *ansible) readHosts(n *yaml.Node, g *group) error {
	hosts, err := a.pairs(n, 0)
	for _, p := range hosts {
		vars, err := a.readVariables(p.value)
		if err != nil {
			return err
		}
		if err := a.addHosts(p.key.Value, g, vars, p.key.Line); err != nil {
			return err
		}
	}
	return err
}

func (a *ansible) readMeta(meta *yaml.Node) error {
	sections, err := a.pairs(meta, 0)
	for _, section := range sections {
		if section.key.Value == "hostvars" {
			return a.readHosts(section.value, a.group("all", 0))
		}
	}
	return err
}

func (a *ansible) readVariables(n *yaml.Node) (variables, error) {
	if n.Kind != yaml.MappingNode && n.Tag != "!!null" {
		return nil, errorAt(n.Line, "variables are written NAME: VALUE, one to a line")
	}
	pairs, err := a.pairs(n, 0)
	vars := make(variables, len(pairs))
	for _, p := range pairs {
		v := p.value
		if len(v.Content) == 2 && v.Content[0].Value == "__ansible_unsafe" {
			v = v.Content[1]
		}
		switch {
		case v.Tag == "!!null":
			vars[p.key.Value] = new("")
		case v.Kind == yaml.ScalarNode && v.Tag != "!vault":
			vars[p.key.Value] = &v.Value
		default:
			vars[p.key.Value] = nil
		}
	}
	return vars, err
}
