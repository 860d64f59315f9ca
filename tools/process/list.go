package process

import (
	"context"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"fleetmcp/tools/tool"
)

var listProcesses = tool.Define(tool.Spec[listArgs, List]{
	Name:     "list_processes",
	Title:    "List processes",
	Doc:      "Lists processes with their unit and container, busiest first. For one in depth, use get_process.",
	Effect:   tool.Read,
	Commands: []string{"get processes [NAME]"},
	Sort:     "-cpu_percent",
	Run:      list,
})

type listArgs struct {
	User       string `json:"user,omitzero" doc:"name or UID" complete:"list_users.name"`
	Name       string `json:"name,omitzero" doc:"program name or glob" complete:"list_processes.name"`
	PID        int    `json:"pid,omitzero" min:"1"`
	IntervalMS int    `json:"interval_ms,omitzero" min:"0" max:"10000" doc:"measure CPU over this time, as top; else it is a lifetime average, as ps"`
	tool.ListArgs
}

// Validate refuses a malformed glob, which would silently match nothing.
func (a listArgs) Validate() error {
	if _, err := path.Match(a.Name, ""); err != nil {
		return tool.Invalid("invalid_name", `name %.80q is not a valid glob: write \[ for a bracket`, a.Name)
	}
	return nil
}

// List is the result of list_processes.
type List struct {
	Processes []Process `json:"processes" merge:"rows"`
	Notes     []string  `json:"notes,omitzero" doc:"what could not be seen, and why"`
	tool.Page
}

// shownCommand keeps a page of Java servers readable; get_process gives the rest.
const shownCommand = 400

func list(ctx context.Context, call *tool.Call, args listArgs) (List, error) {
	table, err := Open(call)
	if err != nil {
		return List{}, err
	}
	defer table.Close()
	processes, err := table.Sample(ctx, args.PID, time.Duration(args.IntervalMS)*time.Millisecond)
	if err != nil {
		return List{}, err
	}

	// fill reads the costly fields that the query needs in the given way.
	query := call.Query()
	fill := func(p *Process, needs func(field string) bool) {
		if p.Unit == "" && (needs("unit") || needs("container")) {
			table.Place(ctx, p)
		}
		if p.Command == "" && needs("command") {
			table.Command(p)
		}
	}
	rows := tool.NewRows[Process](call)
	for _, p := range processes {
		if (args.User == "" || args.User == p.User || args.User == strconv.Itoa(int(p.uid))) && table.isNamed(&p, args.Name) {
			fill(&p, query.Selects)
			rows.Add(&p)
		}
	}
	var result List
	result.Processes, result.Page = rows.Page()
	for i := range result.Processes {
		p := &result.Processes[i]
		fill(p, query.Uses)
		p.Command = shorten(p.Command, shownCommand)
	}
	if table.Hidden {
		result.Notes = []string{HiddenNote}
	}
	return result, nil
}

// isNamed matches the kernel's name, or the whole of one that the kernel cut,
// which is that of the program or of the script that it runs.
func (t *Table) isNamed(p *Process, pattern string) bool {
	const cutAt = 15
	if pattern == "" || pattern == p.Name || tool.Glob(pattern, p.Name) {
		return true
	}
	if len(p.Name) != cutAt {
		return false
	}
	text, _ := t.dir.read(strconv.Itoa(p.PID)+"/cmdline", 4096)
	argv := splitNul(text)
	return slices.ContainsFunc(argv[:min(2, len(argv))], func(word string) bool {
		return strings.HasPrefix(path.Base(word), p.Name) && tool.Glob(pattern, path.Base(word))
	})
}
