package cron

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"fleetmcp/tools/machine/account"
	"fleetmcp/tools/tool"
)

// maxCrontab is about the 10,000 lines that cron itself takes.
const maxCrontab = 1 << 20

var listCrontabs = tool.Define(tool.Spec[listArgs, listResult]{
	Name:     "list_crontabs",
	Title:    "List cron jobs",
	Doc:      "Shows the account's crontab, its sha256 for set_crontab, and each job's next runs. As root, lists every account's jobs. For systemd, use list_timers.",
	Effect:   tool.Read,
	Commands: []string{"get crontabs [USER]"},
	Touches:  func(a listArgs) tool.Targets { return tool.Targets{Account: a.User} },
	Run:      list,
})

type listArgs struct {
	User   string `json:"user,omitzero" complete:"list_users.name" doc:"only this account's, by running as it"`
	System bool   `json:"system,omitzero" doc:"add /etc/crontab and /etc/cron.d"`
	tool.ListArgs
}

type listResult struct {
	Jobs   []job    `json:"jobs" merge:"rows"`
	User   string   `json:"user" doc:"the account that text belongs to"`
	Exists *bool    `json:"exists,omitzero" doc:"whether it has a crontab; absent, like text, if that is not known"`
	Text   *string  `json:"text,omitzero" merge:"text"`
	SHA256 string   `json:"sha256,omitzero" redact:"done" doc:"of the crontab as it is stored; without one, of no text"`
	Unread []string `json:"unread,omitempty" doc:"crontabs whose jobs are missing, and why"`
	tool.Page
}

func list(ctx context.Context, call *tool.Call, args listArgs) (r listResult, err error) {
	if args.User != "" && args.User != call.Account {
		return r, tool.Invalid("invalid_user", "this call runs as %s: the crontab of %q is read by running as that account", call.Account, args.User)
	}
	r.User = call.Account
	text, exists, err := readOwn(ctx)
	switch {
	case err == nil:
		r.Text, r.Exists, r.SHA256 = &text, &exists, digest(text)
	case args.System && tool.AsError(err).Code == "cron_denied":
		r.noteUnread(err) // the system's tables are still of use
	default:
		return r, err
	}

	rows, now := tool.NewRows[job](call), time.Now()
	add := func(t table) {
		t.text = call.Redactor.String(t.text)
		for _, j := range t.jobs(now) {
			rows.Add(&j)
		}
	}
	add(table{source: "crontab", user: r.User, text: text})
	var files []table
	if os.Geteuid() == 0 && args.User == "" {
		files = r.otherAccounts()
	}
	if args.System {
		files = append(files, r.systemTables(ctx)...)
	}
	for _, t := range files {
		if t.text, err = readTable(t.source); err == nil {
			add(t)
		}
		r.noteUnread(err)
	}
	r.Jobs, r.Page = rows.Page()
	return r, nil
}

// otherAccounts names the files in cron's spool, since cron runs them even for an account that cron.deny has since named.
func (r *listResult) otherAccounts() (tables []table) {
	for _, spool := range []string{"/var/spool/cron/crontabs", "/var/spool/cron/tabs", "/var/spool/cron"} {
		for _, path := range r.filesIn(spool) {
			if user := filepath.Base(path); user != r.User && !strings.HasPrefix(user, "tmp.") && user != "cron.update" {
				tables = append(tables, table{source: path, user: user})
			}
		}
	}
	return tables
}

func (r *listResult) systemTables(ctx context.Context) (tables []table) {
	release, err := os.ReadFile("/etc/debian_version")
	debian := err == nil
	missing := map[string]bool{}
	noAccount := func(name string) bool {
		if _, asked := missing[name]; !asked {
			_, err := account.Find(ctx, name)
			missing[name] = errors.Is(err, account.ErrNoAccount)
		}
		return missing[name]
	}
	for _, path := range append([]string{"/etc/crontab"}, r.filesIn("/etc/cron.d")...) {
		tables = append(tables, table{
			source: path, problem: whyIgnored(path, debian), noAccount: noAccount,
			allOrNothing: debian, needsValues: debian && !isDebian13OrLater(string(release)),
		})
	}
	return tables
}

// isDebian13OrLater reads /etc/debian_version. A name in place of a number, as
// Ubuntu has it, stands for the years before that release, so trixie/sid is not.
func isDebian13OrLater(release string) bool {
	major, _, _ := strings.Cut(release, ".")
	if n, err := strconv.Atoi(strings.TrimSpace(major)); err == nil {
		return n >= 13
	}
	codename, _, _ := strings.Cut(release, "/")
	return !slices.Contains([]string{"stretch", "buster", "bullseye", "bookworm", "trixie"}, codename)
}

// whyIgnored says why cron does not read one of the system's tables, or nothing.
func whyIgnored(path string, debian bool) string {
	const debianLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
	name := filepath.Base(path)
	info, err := os.Stat(path)
	switch {
	case strings.HasSuffix(name, "~"), strings.Contains(name, ".rpm"), debian && strings.Trim(name, debianLetters) != "":
		return "cron ignores a file with this name"
	case err == nil && (info.Sys().(*syscall.Stat_t).Uid != 0 || info.Mode()&0o022 != 0):
		return "cron ignores a file that is not root's, or that others may write"
	}
	return ""
}

func (r *listResult) filesIn(dir string) (paths []string) {
	entries, err := os.ReadDir(dir)
	r.noteUnread(err)
	for _, e := range entries {
		if (e.Type().IsRegular() || e.Type() == fs.ModeSymlink) && !strings.HasPrefix(e.Name(), ".") {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	return paths
}

func (r *listResult) noteUnread(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.Unread = append(r.Unread, err.Error())
	}
}

func readTable(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxCrontab+1))
	if len(text) > maxCrontab {
		return "", fmt.Errorf("%s is over %d bytes", path, maxCrontab)
	}
	return string(text), err
}
