package cron

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

// The tests against a real cron are in e2e/hosts.

func tuesday() time.Time { return time.Date(2030, 1, 1, 12, 0, 30, 0, time.FixedZone("", 2*3600)) }

func TestJobsOfATable(t *testing.T) {
	text := "# note\n\nMAILTO = ops\n  17 *\t* * *\troot  a=1  b # c\n@reboot www up\n@daily www nightly\n0 0 * * 7 root sunday\n" +
		"0 0 30 2 * root never\n61 * * * * root bad\n* * * * * root\nCRON_TZ=UTC\n* * * * * root zoned\n"
	var got []string
	for _, j := range append(table{text: text}.jobs(tuesday()), table{user: "me", text: "* * * * * cut"}.jobs(tuesday())...) {
		got = append(got, fmt.Sprintf("%d|%s|%s|%s|%s|%.22s", j.Line, j.Schedule, j.User, j.Command, j.NextRun.Format("2006-01-02 15:04"), j.Problem))
	}
	const none = "|0001-01-01 00:00|"
	want := []string{
		"4|17 * * * *|root|a=1  b # c|2030-01-01 10:17|",
		"5|@reboot|www|up" + none,
		"6|@daily|www|nightly|2030-01-01 22:00|",
		"7|0 0 * * 7|root|sunday|2030-01-05 22:00|",
		"8|0 0 30 2 *|root|never" + none + "no day in the next fiv",
		"9|61 * * * *|root|bad" + none + "the schedule is not un",
		"10|* * * * *|root|" + none + "the line has no comman",
		"12|* * * * *|root|zoned" + none + "it follows CRON_TZ, wh",
		"1|* * * * *|me|cut" + none + "the line does not end ",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// fits is crontab(5) for one numeric field, with no library.
func fits(field string, value, lowest, highest int) bool {
	return slices.ContainsFunc(strings.Split(field, ","), func(item string) bool {
		span, stepText, _ := strings.Cut(item, "/")
		first, last, isRange := strings.Cut(span, "-")
		from, _ := strconv.Atoi(first)
		to, _ := strconv.Atoi(last)
		step, _ := strconv.Atoi(stepText)
		if span == "*" {
			from, to = lowest, highest
		} else if !isRange {
			to = from
		}
		return from <= value && value <= to && (value-from)%max(step, 1) == 0
	})
}

func TestDaysFollowVixieCron(t *testing.T) {
	days := rapid.StringMatching(`(\*|\*/[2-5]|[1-9]|[1-9]-2[0-8](/[1-4])?)(,1[0-9])?`)
	weekdays := rapid.StringMatching(`(\*|\*/[2-3]|[0-7]|[0-4]-[4-7](/[1-3])?|[5-7]-7)(,[0-7])?`)
	for seed := range 500 {
		dom, dow := days.Example(seed), weekdays.Example(seed+1000)
		want := tuesday().Add(-30 * time.Second)
		for found := false; !found; {
			want = want.AddDate(0, 0, 1)
			weekday := int(want.Weekday())
			byDay, byWeekday := fits(dom, want.Day(), 1, 31), fits(dow, weekday, 0, 7) || fits(dow, weekday+7, 0, 7)
			found = byDay && byWeekday || (byDay || byWeekday) && dom[0] != '*' && dow[0] != '*'
		}
		j := table{user: "me", text: "0 12 " + dom + " * " + dow + " x\n"}.jobs(tuesday())[0]
		if !j.NextRun.Equal(want) {
			t.Errorf("%s: next run %v (%s), want %v", j.Schedule, j.NextRun, j.Problem, want)
		}
	}
}

func FuzzJobs(f *testing.F) {
	f.Add("A=1\n*/5 1-3 * jan 5-7 root x\n@weekly root y\n")
	f.Fuzz(func(t *testing.T, text string) {
		for _, j := range (table{text: text}).jobs(tuesday()) {
			if j.NextRun.After(tuesday()) == (j.Problem != "" || j.Schedule == "@reboot") {
				t.Fatalf("a job has a next run or a reason, not both or neither: %+v", j)
			}
		}
	})
}

func TestRefusalsBeforeCrontabRuns(t *testing.T) {
	t.Setenv("PATH", t.TempDir()) // this machine's own crontab is out of reach
	call := tooltest.NewCall(t)
	for content, code := range map[string]string{
		"* * * * * a":                               "invalid_content",
		`* * * * * a\r\n`:                           "invalid_content",
		`\ufeff* * * * * a\n`:                       "invalid_content",
		`* * * * * a\u0000\n`:                       "invalid_content",
		"TOKEN=" + call.Redactor.Secret("x") + `\n`: "invalid_content",
	} {
		tooltest.Fail(t, call, setCrontab, `{"content":"`+content+`"}`, code)
	}
	tooltest.Fail(t, tooltest.NewCall(t, tool.Limit{Commands: [][]string{{"crontab", "**"}}}), setCrontab, `{"content":""}`, tool.CodeOutsideLimit)
	tooltest.Fail(t, call, setCrontab, `{"content":"","if_match":""}`, "invalid_if_match")
	tooltest.Fail(t, call, listCrontabs, `{"user":"another"}`, "invalid_user")
	tooltest.Fail(t, call, listCrontabs, `{}`, "cron_unavailable")
}

func TestAFailingCrontabIsNotAnEmptyOne(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	if err := os.WriteFile(dir+"/crontab", []byte("#!/bin/sh\necho 'crontabs/me: fopen: I/O error' >&2\nexit 1\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	tooltest.Fail(t, tooltest.NewCall(t), listCrontabs, `{"system":true}`, "crontab_failed")
}

func TestASettingWithoutAValueSpoilsATableOnlyBeforeDebian13(t *testing.T) {
	for release, runs := range map[string]bool{"12.11\n": false, "bookworm/sid\n": false, "13.1\n": true, "14\n": true, "forky/sid\n": true} {
		j := table{text: "MAILTO=\n@daily root true\n", allOrNothing: true, needsValues: !isDebian13OrLater(release)}.jobs(tuesday())[0]
		if j.NextRun.IsZero() == runs || (j.Problem == "") != runs {
			t.Errorf("%q: got %+v", release, j)
		}
	}
}
