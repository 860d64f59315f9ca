package journal

import (
	"cmp"
	"context"
	"slices"
	"time"

	"fleetmcp/tools/patterns"
)

const inexact = "there were too many different messages to remember, so rare ones are missing and the counts of messages are lower bounds"

type logSummary struct {
	Entries     int            `json:"entries" merge:"sum" doc:"every match in the window"`
	ByUnit      map[string]int `json:"counts_by_unit" merge:"sum" doc:"the 50 busiest, and the rest as (other)"`
	ByPriority  map[string]int `json:"counts_by_priority" merge:"sum"`
	TopMessages []messageCount `json:"top_messages"`
	Hotspots    []hotspot      `json:"error_hotspots" doc:"the units with most entries of priority err or worse"`
}

type hotspot struct {
	Unit   string    `json:"unit" merge:"key"`
	Errors int       `json:"error_count" merge:"sum"`
	Last   time.Time `json:"last_utc" merge:"volatile"`
}

// summarise reads the whole window, whichever page was asked for.
func (r *listLogsResult) summarise(ctx context.Context, s *selection) error {
	const mostUnits, few, none = 50, 10, "(none)"
	sum := &logSummary{ByUnit: map[string]int{}, ByPriority: map[string]int{}}
	var units, messages, failing tally
	names := priorityNames()
	err := s.scan(ctx, r.Window.flags(), func(e *Entry, _ *record) bool {
		sum.Entries++
		unit, level := cmp.Or(e.Unit, none), none
		units.add(unit, e.Time)
		messages.add(e.Message, e.Time)
		if e.Priority != nil {
			if level = names[*e.Priority]; *e.Priority <= priorityErr {
				failing.add(unit, e.Time)
			}
		}
		sum.ByPriority[level]++
		return true
	})

	other := sum.Entries
	for _, c := range units.top(mostUnits) {
		sum.ByUnit[c.Message] = c.Count
		other -= c.Count
	}
	if other > 0 {
		sum.ByUnit["(other)"] = other
	}
	for _, c := range failing.top(few) {
		sum.Hotspots = append(sum.Hotspots, hotspot{c.Message, c.Count, c.Last})
	}
	r.Summary, sum.TopMessages = sum, messages.top(few)
	if messages.forgot && !slices.Contains(r.Notes, inexact) {
		r.Notes = append(r.Notes, inexact)
	}
	if r.Logs != nil {
		r.Total, r.TotalIsMinimum = sum.Entries, false
	}
	return err
}

func (r *listLogsResult) groupByMessage(ctx context.Context, s *selection, limit int) error {
	var messages tally
	err := s.scan(ctx, r.Window.flags(), func(e *Entry, _ *record) bool {
		messages.add(e.Message, e.Time)
		return true
	})
	r.Messages = messages.top(limit)
	r.setCounts(len(r.Messages), len(messages.counts))
	if messages.forgot {
		r.Truncated, r.TotalIsMinimum, r.Notes = true, true, append(r.Notes, inexact)
	}
	return err
}

func (r *listLogsResult) groupByPattern(ctx context.Context, s *selection, limit int) error {
	miner := patterns.NewMiner()
	var line []byte
	matched := false
	err := s.scan(ctx, r.Window.flags(), func(e *Entry, _ *record) bool {
		line, matched = append(line[:0], e.Message...), true
		miner.Add(line, e.Time)
		return true
	})
	if r.Patterns = []patterns.Pattern{}; err != nil || !matched {
		return err
	}

	compared, err := r.readPreceding(ctx, s, func(e *Entry, _ *record) bool {
		line = append(line[:0], e.Message...)
		miner.AddEarlier(line)
		return true
	})
	var all []patterns.Pattern
	if compared {
		all = miner.Compared()
	} else {
		all = miner.Patterns()
	}
	r.Patterns = firstPatterns(all, limit)
	r.setCounts(len(r.Patterns), len(all))
	return err
}

// readPreceding reads the window before, and reports whether the journal has any part of it.
func (r *listLogsResult) readPreceding(ctx context.Context, s *selection, each func(*Entry, *record) bool) (bool, error) {
	before := r.Window.preceding()
	var oldest time.Time
	_, err := journalctl(ctx, nil, func(rec *record) bool {
		oldest = rec.time()
		return false
	})
	switch {
	case err != nil:
		return false, err
	case oldest.After(before.End):
		r.Notes = append(r.Notes, "the journal has nothing from before this window, so no pattern is marked as new")
		return false, nil
	case oldest.After(before.Start):
		r.Notes = append(r.Notes, "the journal has only the end of the preceding window, so a pattern marked as new may be older")
	}
	return true, s.scan(ctx, before.flags(), each)
}

// firstPatterns cuts the list to limit. A new pattern is often rare, and is what
// the caller looks for, so the old ones go first.
func firstPatterns(all []patterns.Pattern, limit int) []patterns.Pattern {
	kept := slices.Clone(all)
	for i := len(kept) - 1; i >= 0 && len(kept) > limit; i-- {
		if p := kept[i]; !p.Overflow && (p.New == nil || !*p.New) {
			kept = slices.Delete(kept, i, i+1)
		}
	}
	return kept[:min(limit, len(kept))]
}

func (r *listLogsResult) setCounts(returned, total int) {
	r.Returned, r.Total, r.Truncated = returned, total, returned < total
}
