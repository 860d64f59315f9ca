// Package diagnose triages a host in one call: it observes, then judges what it saw.
//
// A finding's identity and next call hold nothing that is particular to a host,
// so in a fleet's answer a common trouble is one row, and a rare one names the
// hosts that stand out. So do the measures, for a host that is far above the rest.
package diagnose

import (
	"context"
	"time"

	"fleetmcp/tools/tool"
)

// Tools returns the tools of this area.
func Tools() []*tool.Tool { return []*tool.Tool{diagnoseHost} }

var diagnoseHost = tool.Define(tool.Spec[args, Diagnosis]{
	Name:     "diagnose_host",
	Title:    "Diagnose a host",
	Doc:      "Start here when something is wrong. Samples CPU, memory, disks, I/O, OOM kills and services, and gives findings, worst first, each with the next call. Across hosts it shows which stand out.",
	Effect:   tool.Read,
	Commands: []string{"diagnose [HOST]", "diagnose host [HOST]"},
	Sort:     "-score",
	Run:      diagnose,
})

type args struct {
	IntervalMS int `json:"interval_ms,omitzero" min:"200" max:"10000" default:"1000" doc:"how long to sample"`
	tool.ListArgs
}

// Diagnosis is the result of diagnose_host.
type Diagnosis struct {
	Findings  []Finding  `json:"findings" merge:"rows"`
	Measures  Measures   `json:"measures" doc:"across hosts each is a range with its median; stands_out names the hosts far above that"`
	TopCPU    []Consumer `json:"top_cpu,omitempty" merge:"volatile" table:"wide"`
	TopMemory []Consumer `json:"top_memory,omitempty" merge:"volatile" table:"wide"`
	Notes     []string   `json:"notes,omitzero" doc:"what could not be checked, and why"`
	tool.Page
}

// Finding is one thing that is wrong, or may be.
type Finding struct {
	Severity string `json:"severity" enum:"critical,warning,notice"`
	Kind     string `json:"kind" merge:"key"`
	Subject  string `json:"subject" merge:"key" doc:"the unit, mount, program or resource"`
	Score    int    `json:"score" merge:"volatile" table:"-" doc:"from 1 to 100; a cause ranks above its symptoms"`
	Evidence string `json:"evidence" merge:"volatile"`
	Next     string `json:"next" table:"wide" doc:"the tool to call next, with its arguments"`
}

// Measures are the figures by which hosts are compared. More is worse in each.
type Measures struct {
	CPUBusy    *float64 `json:"cpu_busy_percent,omitzero" merge:"volatile" notable:"30" unit:"percent" doc:"of all CPUs"`
	IOWait     *float64 `json:"io_wait_percent,omitzero" merge:"volatile" notable:"10" unit:"percent"`
	LoadPerCPU *float64 `json:"load_per_cpu,omitzero" merge:"volatile" notable:"0.5"`
	MemoryUsed *float64 `json:"memory_used_percent,omitzero" merge:"volatile" notable:"20" unit:"percent"`
	Fullest    *float64 `json:"fullest_filesystem_percent,omitzero" merge:"volatile" notable:"20" unit:"percent"`
	Processes  *int     `json:"processes,omitzero" merge:"volatile" notable:"100"`
}

// Consumer is a process that uses much of something.
type Consumer struct {
	Name       string  `json:"name"`
	PID        int     `json:"pid,omitzero"`
	CPUPercent float64 `json:"cpu_percent,omitzero" unit:"percent" doc:"of one CPU"`
	RSS        int64   `json:"rss_bytes,omitzero" unit:"bytes"`
}

func diagnose(ctx context.Context, call *tool.Call, a args) (Diagnosis, error) {
	seen := observe(ctx, call, time.Duration(a.IntervalMS)*time.Millisecond)
	rows := tool.NewRows[Finding](call)
	for _, f := range seen.judge() {
		rows.Add(&f)
	}
	d := Diagnosis{Measures: seen.measures(), Notes: seen.notes}
	d.Findings, d.Page = rows.Page()
	for _, p := range seen.busiest[:min(shown, len(seen.busiest))] {
		d.TopCPU = append(d.TopCPU, Consumer{Name: p.Name, PID: p.PID, CPUPercent: p.CPUPercent})
	}
	for _, p := range seen.largest {
		d.TopMemory = append(d.TopMemory, Consumer{Name: p.Name, PID: p.PID, RSS: p.RSS})
	}
	return d, ctx.Err()
}
