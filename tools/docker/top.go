package docker

import (
	"context"
	"regexp"
	"strconv"
	"strings"
)

// Process is a process of a container.
type Process struct {
	PID     int    `json:"pid" merge:"volatile" doc:"on the host; Podman gives the one in the container"`
	PPID    int    `json:"ppid,omitzero" merge:"volatile"`
	User    string `json:"user"`
	CPUTime string `json:"cpu_time" merge:"volatile"`
	Command string `json:"command"`
}

var spaces = regexp.MustCompile(`\s+`)

func (s session) top(ctx context.Context, o *Object) ([]Process, error) {
	if err := o.mustRun(); err != nil && o.State != statePaused {
		return nil, err
	}
	var table struct {
		Titles    []string
		Processes [][]string
	}
	if err := s.Get(ctx, "/containers/"+o.fullID+"/top", nil, &table); err != nil {
		return nil, err
	}
	titles := strings.Fields(strings.Join(table.Titles, " "))
	processes := make([]Process, len(table.Processes))
	for i, row := range table.Processes {
		if len(row) == 1 { // Podman may pass on the lines of ps as they are
			row = spaces.Split(strings.TrimSpace(row[0]), len(titles))
		}
		p := &processes[i]
		for column, cell := range row[:min(len(row), len(titles))] {
			switch titles[column] {
			case "PID":
				p.PID, _ = strconv.Atoi(cell)
			case "PPID":
				p.PPID, _ = strconv.Atoi(cell)
			case "UID", "USER":
				p.User = cell
			case "TIME":
				p.CPUTime = cell
			case "CMD", "COMMAND":
				p.Command = cell
			}
		}
	}
	return processes, nil
}
