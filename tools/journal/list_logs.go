package journal

import (
	"context"
	"fmt"
	"slices"
	"time"

	"fleetmcp/tools/patterns"
	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
)

func listLogsTool() *tool.Tool {
	return tool.Define(tool.Spec[listLogsArgs, listLogsResult]{
		Name:     "list_logs",
		Title:    "Search the journal",
		Doc:      "Reads the systemd journal, newest first. Needs one window: since, start_utc and end_utc, boot, or since_last_start. For many lines or hosts, start with group_by=pattern.",
		Effect:   tool.Read,
		Commands: []string{"get logs [UNIT]"},
		Limit:    tool.Units,
		Sort:     "-timestamp_utc",
		Touches:  func(a listLogsArgs) tool.Targets { return a.Unit.Targets() },
		Timeout:  func(listLogsArgs) time.Duration { return 2 * time.Minute },
		Run:      new(logs).list,
	})
}

type listLogsArgs struct {
	windowArgs
	Unit         manager.Name   `json:"unit,omitzero" complete:"list_services.unit"`
	ExcludeUnits []manager.Name `json:"exclude_units,omitzero"`
	Scope        manager.Scope  `json:"scope,omitzero" enum:"system,user,both" default:"system"`
	Priority     priority       `json:"priority,omitzero" doc:"0-7 or a name such as err; that and worse"`
	Grep         tool.Grep      `json:"grep,omitzero" doc:"text or /regex/"`
	Cursor       cursor         `json:"cursor,omitzero" doc:"next_cursor of the page before"`
	Summary      bool           `json:"summary,omitzero" doc:"add counts over every match"`
	GroupBy      string         `json:"group_by,omitzero" enum:"message,pattern" doc:"counts in place of lines"`
	tool.ListArgs
}

func (a listLogsArgs) Validate() error {
	switch {
	case a.SinceLastStart && a.Unit == "":
		return tool.Invalid("invalid_time_range", "since_last_start needs unit")
	case a.Cursor.entry != "" && a.GroupBy != "":
		return tool.Invalid("invalid_cursor", "group_by covers the whole window, so it takes no cursor")
	case len(a.ExcludeUnits) > 100:
		return tool.Invalid("invalid_unit", "exclude_units takes at most 100 units")
	}
	return a.validate()
}

type listLogsResult struct {
	Logs     []Entry            `json:"logs,omitzero" merge:"rows"`
	Messages []messageCount     `json:"messages,omitzero" doc:"with group_by=message, the most frequent first"`
	Patterns []patterns.Pattern `json:"patterns,omitzero" doc:"with group_by=pattern, the most frequent first"`
	Summary  *logSummary        `json:"summary,omitzero"`
	Window   window             `json:"window" merge:"volatile"`
	tool.Page
	TotalIsMinimum bool     `json:"total_is_minimum,omitzero" doc:"reading stopped at the end of the page; summary counts all"`
	NextCursor     string   `json:"next_cursor,omitzero" merge:"volatile" redact:"done"`
	Notes          []string `json:"notes,omitempty"`
}

type logs struct{ managers manager.Pool }

func (l *logs) list(ctx context.Context, call *tool.Call, args listLogsArgs) (r listLogsResult, err error) {
	s, target, err := l.selectionOf(ctx, call, args)
	if err != nil {
		return r, err
	}
	if r.Window, err = windowOf(ctx, args, target); err != nil {
		return r, err
	}

	query := call.Query()
	switch {
	case args.GroupBy == "pattern":
		err = r.groupByPattern(ctx, s, query.Limit)
	case args.GroupBy == "message":
		err = r.groupByMessage(ctx, s, query.Limit)
	case query.Sort.Name == "timestamp_utc":
		err = r.readPage(ctx, s, query, args.Cursor)
	case args.Cursor.entry != "":
		err = tool.Invalid("invalid_cursor", "a cursor pages by time, so it cannot go with sort=%s", query.Sort.Name)
	default:
		err = r.readSorted(ctx, s)
	}
	if err == nil && args.Summary {
		err = r.summarise(ctx, s)
	}
	if err != nil {
		return r, err
	}
	r.GeneratedAt = tool.Now()

	// Nothing found must mean that nothing was logged.
	switch {
	case s.limited && r.Total == 0:
		return r, errNoAccess
	case s.limited:
		r.Notes = append(r.Notes, "access is limited to what this account logged itself: "+joinGroup)
	case r.Total == 0 && target != nil && !target.Found:
		return r, target.whyEmpty(ctx, s)
	}
	if !call.Limits.Unlimited(tool.Units) && args.Unit == "" {
		r.Notes = append(r.Notes, "only the units that the grant allows are covered")
	}
	return r, nil
}

func windowOf(ctx context.Context, args listLogsArgs, target *target) (w window, err error) {
	now := time.Now().UTC().Truncate(time.Microsecond)
	switch {
	case args.Cursor.entry != "":
		w = window{Start: time.UnixMicro(args.Cursor.start).UTC(), End: time.UnixMicro(args.Cursor.end).UTC(), boot: args.Boot}
	case args.Boot != nil:
		w, err = bootWindow(ctx, *args.Boot)
	case args.SinceLastStart:
		w.End = now
		w.Start, err = target.lastStart(ctx)
	case args.Since != nil:
		w = window{Start: time.UnixMicro(max(0, now.UnixMicro()-time.Duration(*args.Since).Microseconds())).UTC(), End: now}
	default:
		w = window{Start: time.Time(args.Start), End: time.Time(args.End)}
	}
	if err != nil {
		return w, err
	}
	return w, args.checkLength(w.End.Sub(w.Start))
}

// readPage reads in the journal's own order, and stops one entry past the page.
func (r *listLogsResult) readPage(ctx context.Context, s *selection, query *tool.Query, from cursor) error {
	const longestMessage, fullPage = 64 << 10, 2 << 20
	w := r.Window
	flags, inWindow := w.flags(), func(*record) bool { return true }
	if from.entry != "" {
		if from.desc != query.Desc {
			return tool.Invalid("invalid_cursor", "this cursor belongs to the other order")
		}
		// journalctl takes no --since beside a cursor, so the start of the window is kept here.
		if w.boot == nil {
			flags, inWindow = []string{"--until=" + instant(w.End)}, func(rec *record) bool { return !rec.time().Before(w.Start) }
		}
		flags = append(flags, "--cursor="+from.entry)
	}
	if query.Desc {
		flags = append(flags, "--reverse")
		// journalctl would read on until the pipe is full. Without --reverse, --lines would choose other entries.
		if s.grep.IsZero() && len(query.Where) == 0 && s.exclude == nil && s.call.Limits.Unlimited(tool.Units) {
			flags = append(flags, fmt.Sprint("--lines=", query.Limit+1))
		}
	}

	r.Logs = []Entry{}
	size := 0
	err := s.scanWhile(ctx, flags, inWindow, func(e *Entry, rec *record) bool {
		if r.Total++; len(r.Logs) == query.Limit || size >= fullPage {
			r.NextCursor = cursor{w.Start.UnixMicro(), w.End.UnixMicro(), query.Desc, string(rec.fields[fieldCursor])}.String()
			r.Truncated, r.TotalIsMinimum = true, true
			return false
		}
		e.cut(longestMessage)
		size += len(e.Message)
		r.Logs = append(r.Logs, *e)
		return true
	})
	r.Returned = len(r.Logs)
	return err
}

// readSorted reads the whole window, for any order but that of time. Of equal rows the newest comes first.
func (r *listLogsResult) readSorted(ctx context.Context, s *selection) error {
	const longestMessage = 2 << 10 // any thousand entries may end up on the page
	rows := tool.NewRows[Entry](s.call)
	err := s.scan(ctx, slices.Concat(r.Window.flags(), []string{"--reverse"}), func(e *Entry, _ *record) bool {
		e.cut(longestMessage)
		rows.Add(e)
		return true
	})
	r.Logs, r.Page = rows.Page()
	return err
}
