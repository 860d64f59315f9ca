package journal

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"regexp"
	"sync"
	"time"

	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
)

var listLogins = tool.Define(tool.Spec[loginsArgs, loginsResult]{
	Name:     "list_logins",
	Title:    "List logins",
	Doc:      "Lists who is logged in, past logins, or failed ones, as who, last and lastb do. Failed logins usually need root.",
	Effect:   tool.Read,
	Commands: []string{"get logins [KIND]"},
	Sort:     "-login_utc",
	Run:      readLogins,
})

type loginsArgs struct {
	Kind string `json:"kind,omitzero" enum:"current,success,failed" default:"current"`
	User string `json:"user,omitzero" complete:"list_users.name"`
	tool.ListArgs
}

type loginsResult struct {
	Logins []login `json:"logins" merge:"rows"`
	Source string  `json:"source" doc:"where they are recorded, and so which logins are covered"`
	tool.Page
}

type login struct {
	User   string    `json:"user" merge:"key"`
	TTY    string    `json:"tty,omitzero" merge:"key"`
	From   string    `json:"from,omitzero" merge:"key" doc:"the remote host"`
	Login  time.Time `json:"login_utc" merge:"key" alias:"time"`
	Logout time.Time `json:"logout_utc,omitzero" doc:"absent while it lasts, or if none was recorded"`
	PID    int       `json:"pid,omitzero" merge:"volatile" table:"wide"`
}

func readLogins(ctx context.Context, call *tool.Call, args loginsArgs) (r loginsResult, err error) {
	rows := tool.NewRows[login](call)
	add := func(l login) {
		if args.User == "" || call.Redactor.String(l.User) == args.User {
			rows.Add(&l)
		}
	}
	// A host without utmp, such as Debian 13, may still have the other two files, but no longer fills them.
	_, err = os.Stat(utmpPath)
	switch keepsUtmp := !errors.Is(err, fs.ErrNotExist); {
	case keepsUtmp:
		r.Source, err = recordedLogins(ctx, args.Kind, add)
	case args.Kind == "current":
		r.Source, err = "logind", sessionLogins(ctx, add)
	default:
		r.Source, err = "journal (SSH logins only)", sshLogins(ctx, args.Kind == "failed", add)
	}
	r.Logins, r.Page = rows.Page()
	return r, err
}

func sessionLogins(ctx context.Context, add func(login)) error {
	sessions, err := manager.Sessions(ctx)
	if err != nil {
		return tool.Failed("logins_unavailable", "this host has no %s, and logind cannot be asked: %v", utmpPath, err)
	}
	for _, s := range sessions {
		add(login{User: s.User, TTY: s.TTY, From: s.RemoteHost, Login: s.Since.Time(), PID: s.Leader})
	}
	return nil
}

// sshdVerdict is greedy for the name, which the client chooses, so that no name can pass for an address.
var sshdVerdict = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(Accepted|Failed) \S+ for (?:invalid user )?(.*) from (\S+) port \d+ `)
})

func sshLogins(ctx context.Context, failed bool, add func(login)) error {
	limited, err := journalctl(ctx, []string{"_UID=0", "SYSLOG_IDENTIFIER=sshd", "SYSLOG_IDENTIFIER=sshd-session"}, func(r *record) bool {
		if m := sshdVerdict().FindSubmatch(r.fields[fieldMessage]); m != nil && failed == (string(m[1]) == "Failed") {
			add(login{User: string(m[2]), From: string(m[3]), Login: r.time().Truncate(time.Second), PID: r.pid()})
		}
		return true
	})
	if limited {
		return errNoAccess
	}
	return err
}
