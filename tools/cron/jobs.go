package cron

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/robfig/cron/v3"
)

type job struct {
	User      string      `json:"user" merge:"key"`
	Schedule  string      `json:"schedule" merge:"key"`
	NextRun   time.Time   `json:"next_run_utc,omitzero" merge:"volatile" alias:"next"`
	LaterRuns []time.Time `json:"later_runs_utc,omitempty" merge:"volatile" table:"-" doc:"the two after that"`
	Command   string      `json:"command" merge:"key"`
	Source    string      `json:"source" merge:"key" doc:"crontab for an account's own, or the file"`
	Line      int         `json:"line" merge:"volatile" table:"wide"`
	Problem   string      `json:"problem,omitzero" doc:"why no next run is shown"`

	// malformed says that the problem is one for which cron refuses the line.
	malformed bool
}

// A table is the text of one crontab.
type table struct {
	source string
	// user is empty for the system's tables, where each line names one.
	user string
	text string
	// problem, if set, keeps all its jobs from running.
	problem string
	// allOrNothing is for Debian's cron, which ignores a whole table for one bad line.
	allOrNothing bool
	// needsValues says that a setting without a value, such as MAILTO=, is a bad line.
	needsValues bool
	// noAccount, if set, reports whether the system is known to lack an account that a line names.
	noAccount func(name string) bool
}

var assignment = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^([A-Za-z_][^\s=]*)\s*=`) })

// jobs returns the table's jobs, with their runs after now in now's time zone.
func (t table) jobs(now time.Time) []job {
	var jobs []job
	number, spoilt, problem := 0, "", t.problem
	for line := range strings.Lines(t.text) {
		number++
		rest := strings.Trim(line, " \t\n")
		if rest == "" || rest[0] == '#' {
			continue
		}
		if m := assignment().FindStringSubmatch(rest); m != nil {
			if m[1] == "CRON_TZ" && problem == "" {
				problem = "it follows CRON_TZ, which only some crons honour"
			} else if m[0] == rest && t.needsValues {
				spoilt = cmp.Or(spoilt, fmt.Sprintf(`line %d sets no value, for which the cron of Debian 12 and older ignores the whole file: write %s=""`, number, m[1]))
			}
			continue
		}
		j := t.parseJob(line, now)
		j.Line = number
		j.withhold(problem)
		if j.malformed {
			spoilt = cmp.Or(spoilt, fmt.Sprintf("line %d seems to be wrong, and Debian's cron ignores a whole file for one wrong line", number))
		}
		jobs = append(jobs, j)
	}
	if t.allOrNothing {
		for i := range jobs {
			jobs[i].withhold(spoilt)
		}
	}
	return jobs
}

func (t table) parseJob(line string, now time.Time) job {
	rest := strings.Trim(line, " \t\n")
	fields := make([]string, 5)
	if rest[0] == '@' {
		fields = fields[:1]
	}
	for i := range fields {
		fields[i], rest = cutWord(rest)
	}
	j := job{User: t.user, Schedule: strings.TrimSpace(strings.Join(fields, " ")), Source: t.source}
	if j.User == "" {
		j.User, rest = cutWord(rest)
	}
	switch j.Command = rest; {
	case strings.HasPrefix(line, "\ufeff"):
		j.refuse("the file starts with a byte order mark, which cron cannot read")
	case j.Schedule == "\r":
		j.refuse("the line is a carriage return: the file needs Unix line endings")
	case rest == "":
		j.refuse("the line has no command")
	case !strings.HasSuffix(line, "\n"):
		j.refuse("the line does not end in a newline, so cron ignores it")
	case t.noAccount != nil && t.noAccount(j.User):
		j.refuse("there is no such account")
	default:
		j.plan(fields, now)
	}
	if strings.HasSuffix(rest, "\r") {
		j.withhold("the line ends in a carriage return, which cron makes part of the command: the file needs Unix line endings")
	}
	return j
}

func (j *job) refuse(problem string) { j.Problem, j.malformed = problem, true }

// withhold puts a problem, if there is one, in the place of the job's runs. The first problem stays.
func (j *job) withhold(problem string) {
	if problem != "" && j.Problem == "" {
		j.Problem, j.NextRun, j.LaterRuns = problem, time.Time{}, nil
	}
}

func cutWord(s string) (word, rest string) {
	end := strings.IndexAny(s, " \t")
	if end < 0 {
		return s, ""
	}
	return s[:end], strings.TrimLeft(s[end:], " \t")
}

func (j *job) plan(fields []string, now time.Time) {
	if j.Schedule == "@reboot" {
		return
	}
	schedule, err := parseSchedule(fields)
	if err != nil {
		j.refuse("the schedule is not understood: " + err.Error())
		return
	}
	next := schedule.Next(now)
	if next.IsZero() {
		j.Problem = "no day in the next five years fits the schedule"
		return
	}
	j.NextRun = next.UTC()
	for range 2 {
		if next = schedule.Next(next); next.IsZero() {
			return
		}
		j.LaterRuns = append(j.LaterRuns, next.UTC())
	}
}

// parseSchedule reads a schedule as Vixie cron and its heirs do, where the library's dialect differs.
func parseSchedule(fields []string) (cron.Schedule, error) {
	if strings.ContainsAny(strings.Join(fields, ""), "?=") {
		return nil, errors.New("cron has no ? or = in a schedule")
	}
	if len(fields) == 1 {
		return cron.ParseStandard(fields[0])
	}
	days, weekdays := fields[2], fields[4]
	schedule, err := cron.ParseStandard(strings.Join(fields[:4], " ") + " " + withoutSeven(weekdays))
	if spec, ok := schedule.(*cron.SpecSchedule); ok {
		// A day must fit both day fields if either starts with "*", as "*/2" does; otherwise one is enough.
		const star = 1 << 63
		spec.Dom, spec.Dow = spec.Dom&^star, spec.Dow&^star
		if strings.HasPrefix(days, "*") || strings.HasPrefix(weekdays, "*") {
			spec.Dom |= star
		}
	}
	return schedule, err
}

// withoutSeven spells Sunday as 0 in a list of weekdays.
func withoutSeven(weekdays string) string {
	items := strings.Split(weekdays, ",")
	for i, item := range items {
		span, stepText, stepped := strings.Cut(item, "/")
		from, reaches := strings.CutSuffix(span, "-7")
		first, err := strconv.Atoi(from)
		step := 1
		if stepped {
			step, _ = strconv.Atoi(stepText) // the parser refuses what is left as it is
		}
		switch {
		case err != nil || step < 1:
		case first == 7:
			items[i] = "0"
		case reaches && (7-first)%step == 0:
			items[i] = fmt.Sprintf("%d-6/%d,0", first, step)
		case reaches:
			items[i] = fmt.Sprintf("%d-6/%d", first, step)
		}
	}
	return strings.Join(items, ",")
}
