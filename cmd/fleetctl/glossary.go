package main

import (
	"context"
	"slices"
	"strings"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/tools/tool"
)

// A glossary explains the tools that a server's messages name as the next step.
// The messages stay as they are, since they also quote hosts and grants.
type glossary struct {
	// mentioned are the words that may be tools, and called the tools that the user knows.
	mentioned, called []string
}

// hear notes the words of a message that was shown.
func (g *glossary) hear(message string) {
	for word := range strings.FieldsFuncSeq(message, notInName) {
		if strings.Contains(word, "_") && !slices.Contains(g.mentioned, word) {
			g.mentioned = append(g.mentioned, word)
		}
	}
}

// explainTools says how each tool that was mentioned is called here.
func (a *app) explainTools(ctx context.Context) {
	words := slices.DeleteFunc(a.glossary.mentioned, func(word string) bool { return slices.Contains(a.glossary.called, word) })
	if len(words) == 0 || a.session == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	tools, _ := a.catalogue(ctx) // without it, the messages stand alone
	for i := range tools {
		if d := &tools[i]; slices.Contains(words, d.Name) {
			a.Err.Say(console.Dim, "%s is: fleetctl %s", d.Name, commandsOf(d))
		}
	}
}

// commandsOf spells a tool's one command, or the words of its first few.
func commandsOf(d *tool.Description) string {
	const few = 3
	if len(d.Commands) == 0 {
		return verbTool + " " + d.Name
	}
	var commands []string
	for _, text := range d.Commands[:min(len(d.Commands), few)] {
		p := parsePattern(text, d.Args)
		command := strings.Join(p.words, " ")
		if len(d.Commands) == 1 {
			command += p.usage()
		}
		commands = append(commands, command)
	}
	if len(d.Commands) > few {
		commands = append(commands, "...")
	}
	return strings.Join(commands, ", ")
}
