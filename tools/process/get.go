package process

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"fleetmcp/tools/tool"
)

var getProcess = tool.Define(tool.Spec[getArgs, Details]{
	Name:     "get_process",
	Title:    "Describe a process",
	Doc:      "Gives one process's status, command line, limits and open files. To find its pid, use list_processes.",
	Effect:   tool.Read,
	Commands: []string{"describe process PID [VIEWS]"},
	Run:      get,
})

type getArgs struct {
	PID   int      `json:"pid" min:"1"`
	Views []string `json:"views,omitzero" enum:"status,cmdline,limits,open_files,environ" doc:"default all but environ"`
}

// Details is the result of get_process: the views that were asked for.
type Details struct {
	PID       int               `json:"pid" merge:"volatile"`
	Status    *Status           `json:"status,omitzero"`
	Cmdline   []string          `json:"cmdline,omitzero" redact:"argv"`
	Limits    []Limit           `json:"limits,omitzero"`
	OpenFiles *OpenFiles        `json:"open_files,omitzero"`
	Environ   map[string]string `json:"environ,omitzero" doc:"as it was when the process started"`
	Unknown   map[string]string `json:"unknown,omitzero" doc:"what is missing or cut, and why"`
}

// Status is a process's row in list_processes, and more.
type Status struct {
	Process
	Executable tool.Path `json:"executable,omitzero" doc:"ends in (deleted) if the file was replaced since"`
	Cwd        tool.Path `json:"cwd,omitzero"`
	Virtual    int64     `json:"virtual_bytes" merge:"volatile" unit:"bytes"`
	PeakRSS    *int64    `json:"peak_rss_bytes,omitzero" merge:"volatile" unit:"bytes"`
	Swap       *int64    `json:"swap_bytes,omitzero" merge:"volatile" unit:"bytes"`
	Read       *int64    `json:"read_bytes,omitzero" merge:"volatile" unit:"bytes" doc:"from storage"`
	Written    *int64    `json:"written_bytes,omitzero" merge:"volatile" unit:"bytes"`
	WaitingIn  string    `json:"waiting_in,omitzero" merge:"volatile" doc:"the kernel function in which it sleeps"`
}

// Limit is one resource limit: a number, or "unlimited".
type Limit struct {
	Name string `json:"name" merge:"key"`
	Soft string `json:"soft"`
	Hard string `json:"hard"`
	Unit string `json:"unit,omitzero"`
}

// OpenFiles are a process's descriptors.
type OpenFiles struct {
	Total     int        `json:"total" merge:"volatile"`
	Truncated bool       `json:"truncated"`
	Files     []OpenFile `json:"files" merge:"volatile" doc:"if there are too many, files come before sockets and pipes"`
}

// OpenFile is one descriptor.
type OpenFile struct {
	FD     int       `json:"fd"`
	Target tool.Path `json:"target"`
}

const (
	maxOpenFiles = 200
	maxVector    = 2 << 20 // the usual limit of the kernel on arguments and environment together
)

func get(ctx context.Context, call *tool.Call, args getArgs) (Details, error) {
	h, err := hold(ctx, call, args.PID)
	if err != nil {
		return Details{}, err
	}
	defer h.close()
	if len(args.Views) == 0 {
		args.Views = []string{"status", "cmdline", "limits", "open_files"}
	}
	d := Details{PID: args.PID}
	for _, view := range args.Views {
		var err error
		switch view {
		case "status":
			d.Status, err = h.readStatus()
		case "cmdline":
			d.Cmdline, err = h.readVector("cmdline")
		case "limits":
			var text []byte
			text, err = h.read("limits", 1<<16)
			d.Limits = parseLimits(string(text))
		case "open_files":
			d.OpenFiles, err = h.readOpenFiles(ctx)
		case "environ":
			d.Environ, err = h.readEnviron()
		}
		if err == nil {
			continue
		}
		if d.Unknown == nil {
			d.Unknown = map[string]string{}
		}
		switch {
		case h.State == "zombie":
			d.Unknown[view] = "the process has ended, and only waits for its parent"
		case errors.Is(err, fs.ErrPermission):
			d.Unknown[view] = "all or part of it is shown only to the process's owner and to root"
		default:
			d.Unknown[view] = err.Error()
		}
	}
	return d, ctx.Err()
}

// readStatus returns what it could read, and the reason for any gap.
func (h *handle) readStatus() (*Status, error) {
	s := &Status{Process: h.Process, Virtual: h.stat.virtualBytes, PeakRSS: amount(h.status["VmHWM"]), Swap: amount(h.status["VmSwap"])}
	if wchan, _ := h.read("wchan", 256); string(wchan) != "0" {
		s.WaitingIn = string(wchan)
	}
	if h.stat.kernel {
		return s, nil
	}
	counters, _ := h.read("io", 4096)
	for line := range strings.Lines(string(counters)) {
		switch name, value, _ := strings.Cut(line, ":"); name {
		case "read_bytes":
			s.Read = amount(value)
		case "write_bytes":
			s.Written = amount(value)
		}
	}
	cwd, _ := h.link("cwd")
	s.Cwd = tool.Path(cwd)
	exe, err := h.link("exe")
	s.Executable = tool.Path(exe)
	return s, err
}

// amount reads "123" or "123 kB" as bytes, or gives nil.
func amount(text string) *int64 {
	text, kilo := strings.CutSuffix(strings.TrimSpace(text), " kB")
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return nil
	} else if kilo {
		n *= 1024
	}
	return &n
}

func (h *handle) readVector(file string) ([]string, error) {
	text, err := h.read(file, maxVector)
	if err != nil {
		return nil, err
	}
	words := append([]string{}, splitNul(text)...)
	if len(text) == maxVector && len(words) > 0 {
		// Half of a secret would not be recognised, so the word at the cut is dropped.
		return words[:len(words)-1], errors.New("cut after 2 MiB")
	}
	return words, nil
}

func (h *handle) readEnviron() (map[string]string, error) {
	entries, err := h.readVector("environ")
	if entries == nil {
		return nil, err
	}
	environ := map[string]string{}
	for _, entry := range slices.Backward(entries) { // getenv finds the first
		if name, value, ok := strings.Cut(entry, "="); ok {
			environ[name] = value
		}
	}
	return environ, err
}

// parseLimits reads lines such as "Max open files   1024   4096   files".
func parseLimits(text string) (limits []Limit) {
	const nameWidth = 26
	for line := range strings.Lines(text) {
		if len(line) <= nameWidth || !strings.HasPrefix(line, "Max ") {
			continue
		}
		var values [3]string
		copy(values[:], strings.Fields(line[nameWidth:]))
		name := strings.Join(strings.Fields(line[len("Max "):nameWidth]), "_")
		limits = append(limits, Limit{Name: name, Soft: values[0], Hard: values[1], Unit: values[2]})
	}
	return limits
}

func (h *handle) readOpenFiles(ctx context.Context) (*OpenFiles, error) {
	dir, err := h.sub("fd")
	if err != nil {
		return nil, err
	}
	defer dir.close()
	fds, err := dir.numbers()
	if err != nil {
		return nil, err
	}
	var files, others []OpenFile
	for i := 0; i < len(fds) && len(files) < maxOpenFiles && ctx.Err() == nil; i++ {
		switch target, err := dir.link(strconv.Itoa(fds[i])); {
		case errors.Is(err, fs.ErrPermission):
			return nil, err
		case len(target) == 0: // closed since
		case target[0] == '/':
			files = append(files, OpenFile{fds[i], tool.Path(target)})
		case len(others) < maxOpenFiles:
			others = append(others, OpenFile{fds[i], tool.Path(target)})
		}
	}
	files = append(files, others[:min(len(others), maxOpenFiles-len(files))]...)
	slices.SortFunc(files, func(a, b OpenFile) int { return a.FD - b.FD })
	return &OpenFiles{Total: len(fds), Truncated: len(fds) > maxOpenFiles, Files: files}, nil
}
