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
	User       string        `json:"user,omitzero" doc:"name or UID" complete:"list_users.name"`
	Name       tool.Wildcard `json:"name,omitzero" doc:"program name or glob" complete:"list_processes.name"`
	PID        int           `json:"pid,omitzero" min:"1"`
	IntervalMS int           `json:"interval_ms,omitzero" min:"0" max:"10000" doc:"measure CPU over this time, as top; else it is a lifetime average, as ps"`
	tool.ListArgs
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

	processes = slices.DeleteFunc(processes, func(p Process) bool {
		return args.User != "" && args.User != p.User && args.User != strconv.Itoa(int(p.uid)) || !table.isNamed(&p, args.Name)
	})

	// In batches, since the command lines of all processes may be many megabytes.
	const batch = 512
	rows := tool.NewRows[Process](call)
	for some := range slices.Chunk(processes, batch) {
		table.fill(ctx, some, call.Query().Selects)
		for i := range some {
			rows.Add(&some[i])
		}
		clear(some)
	}
	var result List
	result.Processes, result.Page = rows.Page()
	table.fill(ctx, result.Processes, call.Query().Uses)
	for i := range result.Processes {
		result.Processes[i].Command = tool.Abridge(result.Processes[i].Command, shownCommand)
	}
	if table.Hidden {
		result.Notes = []string{HiddenNote}
	}
	return result, ctx.Err()
}

// fill reads those of the costly fields that are needed, and not yet there.
func (t *Table) fill(ctx context.Context, processes []Process, needs func(field string) bool) {
	place, command := needs("unit") || needs("container"), needs("command")
	if !place && !command {
		return
	}
	t.inParallel(ctx, len(processes), func(t *Table, i int) bool {
		p := &processes[i]
		if place && p.Unit == "" {
			t.Place(ctx, p)
		}
		if command && p.Command == "" {
			t.Command(p)
		}
		return true
	})
}

// isNamed matches the kernel's name, or the whole of one that the kernel cut,
// which is that of the program or of the script that it runs.
func (t *Table) isNamed(p *Process, name tool.Wildcard) bool {
	const cutAt = 15
	if name.Matches(p.Name) {
		return true
	}
	if len(p.Name) != cutAt {
		return false
	}
	text, _ := t.dir.read(strconv.Itoa(p.PID)+"/cmdline", 4096)
	argv := splitNul(text)
	return slices.ContainsFunc(argv[:min(2, len(argv))], func(word string) bool {
		return strings.HasPrefix(path.Base(word), p.Name) && name.Matches(path.Base(word))
	})
}
