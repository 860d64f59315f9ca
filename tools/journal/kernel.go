package journal

import (
	"context"
	"errors"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
)

var listKernelLogs = tool.Define(tool.Spec[kernelArgs, kernelResult]{
	Name:     "list_kernel_logs",
	Title:    "Read the kernel log",
	Doc:      "Reads the kernel's ring buffer, as dmesg does, newest first: OOM kills, disk and driver errors. For services, use list_logs.",
	Effect:   tool.Read,
	Commands: []string{"get kernel-logs"},
	Sort:     "-timestamp_utc",
	Run:      readKernelLogs,
})

type kernelArgs struct {
	Priority priority      `json:"priority,omitzero" doc:"0-7 or a name such as err; that and worse"`
	Since    tool.Duration `json:"since,omitzero" doc:"such as 15m"`
	Grep     tool.Grep     `json:"grep,omitzero" doc:"text or /regex/"`
	tool.ListArgs
}

type kernelResult struct {
	Logs   []KernelEntry `json:"logs" merge:"rows"`
	Source string        `json:"source" doc:"ring buffer, or journal for an account that may read only that"`
	tool.Page
}

// KernelEntry is one line of the kernel's log.
type KernelEntry struct {
	Time     time.Time `json:"timestamp_utc,omitzero" merge:"key" alias:"time" doc:"absent if the kernel stamps no times"`
	Priority *int      `json:"priority,omitzero" doc:"0 (emerg) to 7 (debug); 3 is err"`
	Message  string    `json:"message" merge:"key"`
}

func readKernelLogs(ctx context.Context, call *tool.Call, args kernelArgs) (r kernelResult, err error) {
	var since time.Time
	if args.Since > 0 {
		since = time.Now().Add(-time.Duration(args.Since))
	}
	rows := tool.NewRows[KernelEntry](call)
	r.Source, err = KernelLog(ctx, since, func(e KernelEntry) {
		if args.Priority.admits(e.Priority) && args.Grep.Match(call.Redactor.String(e.Message)) {
			rows.Add(&e)
		}
	})
	r.Logs, r.Page = rows.Page()
	return r, err
}

// KernelLog gives each the kernel's lines of this boot from a time on, the oldest
// first and not redacted. It returns where they came from: most hosts let only
// root read the ring buffer, but the journal has a copy.
func KernelLog(ctx context.Context, since time.Time, each func(KernelEntry)) (source string, err error) {
	emit := func(e KernelEntry) {
		if e.Time.IsZero() || !e.Time.Before(since) {
			each(e)
		}
	}
	ring, err := readRing()
	if errors.Is(err, fs.ErrPermission) {
		return "journal", kernelJournal(ctx, emit)
	} else if err != nil {
		return "", err
	}
	origin, err := manager.MonotonicOrigin(false)
	for line := range strings.Lines(ring) {
		emit(parseRingLine(line, origin))
	}
	return "ring buffer", err
}

func kernelJournal(ctx context.Context, each func(KernelEntry)) error {
	found := false
	_, err := journalctl(ctx, []string{"--dmesg"}, func(r *record) bool {
		found = true
		each(KernelEntry{Time: r.time(), Priority: parseLevel(r.fields[fieldPriority]), Message: string(r.fields[fieldMessage])})
		return true
	})
	if !found && ctx.Err() == nil { // every boot logs something
		return tool.Failed("permission_denied", "this account can read the kernel's log neither in the ring buffer nor in the journal: use run_as=root")
	}
	return err
}

// parseRingLine reads "<6>[   12.345678] text". The time may be missing, or be followed by the thread, as "[ T123]".
func parseRingLine(line string, origin time.Time) KernelEntry {
	var e KernelEntry
	line = strings.TrimSuffix(line, "\n")
	if code, rest, ok := cutBetween(line, "<", ">"); ok {
		if n, err := strconv.ParseUint(code, 10, 16); err == nil {
			e.Priority, line = new(int(n%8)), rest // the rest of the number is the facility
		}
	}
	if stamp, rest, ok := cutBetween(line, "[", "]"); ok {
		if elapsed, err := time.ParseDuration(strings.TrimSpace(stamp) + "s"); err == nil {
			if _, afterThread, ok := cutBetween(rest, "[", "]"); ok {
				rest = afterThread
			}
			e.Time, line = origin.Add(elapsed).Truncate(time.Microsecond), strings.TrimPrefix(rest, " ")
		}
	}
	e.Message = line
	return e
}

func cutBetween(s, opening, closing string) (inside, rest string, ok bool) {
	if s, ok = strings.CutPrefix(s, opening); !ok {
		return "", "", false
	}
	return strings.Cut(s, closing)
}
