package journal

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"time"

	"fleetmcp/tools/tool"
)

const maxWindow = 7 * 24 * time.Hour

// windowArgs are the ways to say which stretch of time is meant.
type windowArgs struct {
	Since            *tool.Duration `json:"since,omitzero" doc:"such as 15m"`
	Start            utcTime        `json:"start_utc,omitzero" doc:"RFC 3339, ending in Z"`
	End              utcTime        `json:"end_utc,omitzero"`
	Boot             *int           `json:"boot,omitzero" max:"0" doc:"0 is this boot, -1 the one before"`
	SinceLastStart   bool           `json:"since_last_start,omitzero" doc:"of unit"`
	AllowLargeWindow bool           `json:"allow_large_window,omitzero" doc:"needed over 7 days"`
}

type utcTime time.Time

func (u *utcTime) UnmarshalText(text []byte) error {
	t, err := time.Parse(time.RFC3339, string(text))
	if err != nil || !strings.HasSuffix(string(text), "Z") || t.Year() < 1970 {
		return tool.Invalid("invalid_utc_time", "%.40q is not a UTC time from 1970 on, such as 2030-01-31T12:00:00Z", text)
	}
	*u = utcTime(t)
	return nil
}

func (a windowArgs) validate() error {
	start, end := time.Time(a.Start), time.Time(a.End)
	ways := 0
	for _, given := range []bool{!start.IsZero() || !end.IsZero(), a.Since != nil, a.Boot != nil, a.SinceLastStart} {
		if given {
			ways++
		}
	}
	switch {
	case ways == 0:
		return tool.Invalid("missing_time_range", "name a window: since (such as 15m), start_utc and end_utc, boot, or since_last_start")
	case ways > 1:
		return tool.Invalid("invalid_time_range", "name the window in one way only: since, start_utc and end_utc, boot, or since_last_start")
	case start.IsZero() != end.IsZero():
		return tool.Invalid("missing_time_range", "start_utc and end_utc go together: give both, or use since")
	case !start.IsZero() && !start.Before(end):
		return tool.Invalid("invalid_time_range", "start_utc must be before end_utc")
	case a.Since != nil && *a.Since == 0:
		return tool.Invalid("invalid_time_range", "since must be more than 0")
	case a.Since != nil:
		return a.checkLength(time.Duration(*a.Since))
	}
	return a.checkLength(end.Sub(start))
}

func (a windowArgs) checkLength(length time.Duration) error {
	if length > maxWindow && !a.AllowLargeWindow {
		return tool.Invalid("time_range_too_large", "the window is %.1f days long: shorten it to 7, or set allow_large_window", length.Hours()/24)
	}
	return nil
}

// window is the stretch of time that was read, both ends included.
type window struct {
	Start time.Time `json:"start_utc" merge:"volatile"`
	End   time.Time `json:"end_utc" merge:"volatile"`
	// boot, if set, selects in place of the times, since a clock may be set during a boot.
	boot *int
}

func (w window) flags() []string {
	if w.boot != nil {
		return []string{fmt.Sprint("--boot=", *w.boot)}
	}
	return []string{"--since=" + instant(w.Start), "--until=" + instant(w.End)}
}

// preceding returns the window of equal length that ends where this one starts.
func (w window) preceding() window {
	return window{Start: w.Start.Add(-w.End.Sub(w.Start)), End: w.Start.Add(-time.Microsecond)}
}

// instant writes a time as journalctl reads it.
func instant(t time.Time) string {
	micros := max(0, t.UnixMicro())
	return fmt.Sprintf("@%d.%06d", micros/1e6, micros%1e6)
}

// bootWindow returns the times of a boot's first and last entry.
func bootWindow(ctx context.Context, boot int) (window, error) {
	w := window{boot: &boot}
	firstTime := func(into *time.Time, flags ...string) error {
		_, err := journalctl(ctx, append(flags, w.flags()...), func(r *record) bool {
			*into = r.time()
			return false
		})
		return err
	}
	err := firstTime(&w.Start)
	if _, refused := errors.AsType[*exec.ExitError](err); refused || err == nil && w.Start.IsZero() {
		return w, tool.Failed("invalid_time_range", "the journal, as this account sees it, has no boot %d", boot)
	} else if err != nil {
		return w, err
	}
	err = firstTime(&w.End, "--reverse")
	return w, err
}

// A cursor says where the next page starts. It carries the window, so that
// "the last 15 minutes" does not move between pages, and it names the first
// entry that was not shown, so that none is lost if the last one shown is vacuumed.
type cursor struct {
	start, end int64
	desc       bool
	entry      string
}

const cursorFormat = "%d %d %t %s"

var journalCursor = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^s=[0-9a-f]{32};i=[0-9a-f]{1,16};b=[0-9a-f]{32};m=[0-9a-f]{1,16};t=[0-9a-f]{1,16};x=[0-9a-f]{1,16}$`)
})

func (c cursor) String() string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, cursorFormat, c.start, c.end, c.desc, c.entry))
}

func (c *cursor) UnmarshalText(text []byte) error {
	if *c = (cursor{}); len(text) == 0 {
		return nil // what a paging loop holds before its first page
	}
	plain, err := base64.RawURLEncoding.DecodeString(string(text))
	if err == nil {
		_, err = fmt.Sscanf(string(plain), cursorFormat, &c.start, &c.end, &c.desc, &c.entry)
	}
	const year9999 = 253402300799e6
	if err != nil || !journalCursor().MatchString(c.entry) || c.start < 0 || c.start > c.end || c.end > year9999 {
		return tool.Invalid("invalid_cursor", "cursor must be the next_cursor of an earlier answer, unchanged")
	}
	return nil
}
