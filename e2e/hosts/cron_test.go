//go:build hosts

package hosts

import (
	"fmt"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

type crontabList struct {
	Exists *bool    `json:"exists"`
	Text   string   `json:"text"`
	SHA256 string   `json:"sha256"`
	Unread []string `json:"unread"`
	Jobs   []struct {
		User    string    `json:"user"`
		Source  string    `json:"source"`
		Command string    `json:"command"`
		Next    time.Time `json:"next_run_utc"`
		Problem string    `json:"problem"`
	} `json:"jobs"`
}

func crontabArgs(host, content, ifMatch string) string {
	if ifMatch != "" {
		ifMatch = fmt.Sprintf(`,"if_match":%q`, ifMatch)
	}
	return fmt.Sprintf(`{"host":%q,"run_as":"deploy","content":%q%s}`, host, content, ifMatch)
}

func TestCrontabsAgreeWithCrontab(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t, 3, nil)
	list := func(members string) crontabList {
		return testfleet.Run[crontabList](t, f.Admin, "list_crontabs", `{`+members+`}`)
	}
	for _, h := range f.Hosts {
		own := `"user":"deploy","host":"` + h.Name + `"`
		none := list(own)
		if *none.Exists || none.Text != "" || len(none.Jobs) != 0 {
			t.Errorf("without a crontab: %+v", none)
		}
		content := "# é, 'quotes' and $(this)  \n\nMAILTO=\"\"\n5 4 1 1 *\techo " + h.Name + " 100\\%\n"
		testfleet.Run[any](t, f.Admin, "set_crontab", crontabArgs(h.Name, content, none.SHA256))
		wantSame(t, "stored", content+".", h.Run(t, "crontab -u deploy -l; echo ."))
		got := list(own)
		wantSame(t, "listed", []any{content, h.Run(t, "crontab -u deploy -l | sha256sum | cut -c-64"), `echo ` + h.Name + ` 100\%`, "01-01 04:05"},
			[]any{got.Text, got.SHA256, got.Jobs[0].Command, got.Jobs[0].Next.Format("01-02 15:04")})
	}
	h := f.Hosts[0]

	t.Run("every account and the system", func(t *testing.T) {
		h.WriteFile(t, "/etc/cron.d/backup.sh", "0 3 * * * root backup\n", 0o644)
		h.WriteFile(t, "/etc/cron.d/private", "0 3 * * * root private\n", 0o600)
		sources := map[string]string{}
		for _, j := range list(`"run_as":"root","system":true`).Jobs {
			sources[j.Source] = j.User + j.Problem
		}
		delete(sources, "/etc/cron.d/e2scrub_all") // not every Debian has it
		wantSame(t, "sources", map[string]string{
			"/var/spool/cron/crontabs/deploy": "deploy", "/etc/crontab": "root", "/etc/cron.d/private": "root",
			"/etc/cron.d/backup.sh": "rootcron ignores a file with this name",
		}, sources)
		wantSame(t, "unread", []string{"open /etc/cron.d/private: permission denied"}, list(`"system":true`).Unread)
	})
	t.Run("a job has a problem exactly if cron does not run it", func(t *testing.T) {
		h := f.Hosts[1]
		files := map[string]string{
			"plain": "JOB\n", "last-comment": "JOB\n# end", "setting": "A=''\nJOB\n",
			"crlf": "JOB\r\n", "blank-crlf": "\r\nJOB\n", "bom": "\ufeff# start\nJOB\n", "no-newline": "JOB\n* * * * * root true",
			"bad-minute": "JOB\n61 * * * * root true\n", "no-command": "JOB\n* * * * * root\n", "no-account": "JOB\n* * * * * absent true\n",
			"no-value": "A=\nJOB\n", "odd+name": "JOB\n", "writable": "JOB\n", "not-roots": "JOB\n",
		}
		want := "last-comment no-value plain setting"
		if strings.HasPrefix(h.ReadFile(t, "/etc/debian_version"), "12") {
			want = "last-comment plain setting"
		}
		for name, text := range files {
			h.WriteFile(t, "/etc/cron.d/"+name, strings.Replace(text, "JOB", "@reboot root touch /run/ran/"+name, 1), 0o644)
		}
		h.Run(t, `chmod g+w /etc/cron.d/writable; chown deploy /etc/cron.d/not-roots
			mkdir /run/ran; rm /run/crond.reboot; systemctl restart cron`)
		var sound []string
		for _, j := range list(`"host":"host-2","system":true,"where":"command~/run/ran/","sort":"source"`).Jobs {
			delete(files, path.Base(j.Source))
			if j.Problem == "" {
				sound = append(sound, path.Base(j.Source))
			}
		}
		wantSame(t, "not listed", map[string]string{}, files)
		wantSame(t, "without a problem", strings.Fields(want), sound)
		// cron starts them all at once. One with a carriage return runs, but as another command.
		ran := h.Await(t, `cd /run/ran; ls `+want+` crlf? >&2; ls -b`)
		wantSame(t, "run by cron", `crlf\r `+want, strings.Join(strings.Fields(ran), " "))
	})
	t.Run("of two racing writers one wins", func(t *testing.T) {
		for round := range 10 {
			hash := list(`"user":"deploy"`).SHA256
			var errs [2]*tool.Error
			var wg sync.WaitGroup
			content := func(writer int) string { return fmt.Sprintf("# round %d, writer %d", round, writer) }
			for i := range errs {
				wg.Go(func() {
					_, errs[i] = testfleet.Try[any](t, f.Admin, "set_crontab", crontabArgs(h.Name, content(i)+"\n", hash))
				})
			}
			wg.Wait()
			winner := 0
			if errs[0] != nil {
				winner = 1
			}
			if loss := errs[1-winner]; errs[winner] != nil || loss == nil || loss.Code != "stale_hash" {
				t.Fatalf("the writers got %v", errs)
			}
			wantSame(t, "stored", content(winner), h.Run(t, "crontab -u deploy -l"))
		}
	})
	t.Run("refusals leave it as it was", func(t *testing.T) {
		const kept = "API_TOKEN=hunter2hunter2"
		h.Run(t, `crontab -u deploy - <<<"$1"`, kept)
		shown := list(`"user":"deploy"`).Text
		if !redact.HasPlaceholder(shown) {
			t.Errorf("the secret is shown: %q", shown)
		}
		testfleet.Fail(t, f.Admin, "set_crontab", crontabArgs(h.Name, shown, ""), "invalid_content")
		testfleet.Fail(t, f.Admin, "set_crontab", crontabArgs(h.Name, "61 * * * * true\n", ""), "invalid_content")
		testfleet.Fail(t, f.Admin, "set_crontab", `{"run_as":"root","content":"# x\n"}`, "root_crontab")

		h.WriteFile(t, "/etc/cron.deny", "deploy\n", 0o644)
		testfleet.Fail(t, f.Admin, "set_crontab", crontabArgs(h.Name, "# x\n", ""), "cron_denied")
		testfleet.Fail(t, f.Admin, "list_crontabs", `{"user":"deploy"}`, "cron_denied")
		if got := list(`"user":"deploy","system":true`); got.Exists != nil || len(got.Jobs) == 0 || !strings.Contains(fmt.Sprint(got.Unread), "cron.deny") {
			t.Errorf("a denied account and the system's jobs: %+v", got)
		}
		wantSame(t, "stored", kept, h.Run(t, "rm /etc/cron.deny; crontab -u deploy -l"))
	})
	t.Run("a crontab that cannot be read is not taken for none", func(t *testing.T) {
		h.Run(t, "chmod 0 /var/spool/cron/crontabs/deploy")
		testfleet.Fail(t, f.Admin, "list_crontabs", `{"user":"deploy"}`, "crontab_failed")
		testfleet.Fail(t, f.Admin, "set_crontab", crontabArgs(h.Name, "# x\n", ""), "crontab_failed")
		h.Run(t, "grep API_TOKEN /var/spool/cron/crontabs/deploy")
	})
	t.Run("a host without cron", func(t *testing.T) {
		h.Run(t, "rm /usr/bin/crontab")
		testfleet.Fail(t, f.Admin, "list_crontabs", `{}`, "cron_unavailable")
	})
}

func TestACronJobThatWasSetRuns(t *testing.T) {
	f := testfleet.Start(t, 1, nil)
	testfleet.Run[any](t, f.Admin, "set_crontab", crontabArgs("host-1", "* * * * * date +\\%s >>ran\n", ""))
	next := testfleet.Run[crontabList](t, f.Admin, "list_crontabs", `{"user":"deploy"}`).Jobs[0].Next
	t.Parallel() // the minute passes while the other tests run

	ran := time.Unix(int64(systemctlNumber(t, f.Hosts[0].Await(t, "grep -m1 . ~deploy/ran"))), 0)
	// A minute may have begun between the two calls.
	if ran.Truncate(time.Minute).Sub(next).Abs() > time.Minute {
		t.Errorf("it ran at %v, and was to run at %v", ran, next)
	}
}
