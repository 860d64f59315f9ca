package cron

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/aymanbagabas/go-udiff"

	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

var setCrontab = tool.Define(tool.Spec[setArgs, setResult]{
	Name:       "set_crontab",
	Title:      "Replace a crontab",
	Doc:        "Replaces the whole crontab of the run_as account, never root's. Its jobs can do all that the account can. Read it first with list_crontabs.",
	Effect:     tool.Destroy,
	Idempotent: true,
	Commands:   []string{"set crontab"},
	Limit:      tool.Commands,
	Touches:    func(setArgs) tool.Targets { return tool.Targets{AnyCommand: true} },
	Run:        set,
})

type setArgs struct {
	Content string        `json:"content" audit:"digest" doc:"stored exactly; ends in a newline"`
	IfMatch tool.Checksum `json:"if_match,omitzero" doc:"the sha256 that it must still have"`
}

func (a setArgs) Validate() error {
	var problem string
	switch c := a.Content; {
	case len(c) > maxCrontab:
		problem = fmt.Sprintf("is over %d bytes", maxCrontab)
	case strings.Contains(c, "\r"):
		problem = "has carriage returns, which cron would pass to the commands: save it with Unix line endings"
	case strings.HasPrefix(c, "\ufeff"), strings.Contains(c, "\x00"):
		problem = "has a byte order mark or a NUL byte, which cron cannot read: save it as plain UTF-8"
	case c != "" && !strings.HasSuffix(c, "\n"):
		problem = "must end in a newline, as cron requires: add one"
	case redact.HasPlaceholder(c):
		problem = "has a [redacted:...] placeholder, which would replace the real secret: keep secrets in a file that the job reads, or use a grant with reveal_secrets"
	default:
		return nil
	}
	return tool.Invalid("invalid_content", "content %s", problem)
}

type setResult struct {
	User           string `json:"user"`
	Changed        bool   `json:"changed"`
	SHA256         string `json:"sha256" redact:"done"`
	PreviousSHA256 string `json:"previous_sha256" redact:"done"`
	Diff           string `json:"diff,omitzero" merge:"text"`
}

func set(ctx context.Context, call *tool.Call, args setArgs) (setResult, error) {
	if os.Geteuid() == 0 {
		return setResult{}, tool.Denied("root_crontab", "root's crontab is never replaced: choose another run_as, or write a file in /etc/cron.d")
	}
	held, err := lockDir(ctx, cmp.Or(call.Settings.StateDir, os.TempDir()))
	if err != nil {
		return setResult{}, fmt.Errorf("waiting for other writers of the crontab: %w", err)
	}
	defer held.Close()

	old, _, err := readOwn(ctx)
	if err != nil {
		return setResult{}, err
	}
	r := setResult{User: call.Account, Changed: old != args.Content, SHA256: digest(args.Content), PreviousSHA256: digest(old)}
	if args.IfMatch != "" && string(args.IfMatch) != r.PreviousSHA256 {
		return r, tool.Failed("stale_hash", "the crontab has changed since it was read: read it again with list_crontabs")
	}
	if !r.Changed {
		return r, nil
	}
	// If crontab were killed as it reads, or its input cut short, half a table might be installed.
	if _, err := crontab(context.WithoutCancel(ctx), args.Content, "-"); err != nil {
		return r, err
	}
	if stored, _, err := readOwn(ctx); err != nil || stored != args.Content {
		return r, tool.Errorf(tool.StatusUnknown, "crontab_differs", "crontab took the content but does not give it back as it was: check it with list_crontabs")
	}
	r.Diff = udiff.Unified("old", "new", call.Redactor.String(old), call.Redactor.String(args.Content))
	return r, nil
}

// lockDir keeps out the account's other writers, in this process or another,
// until the folder is closed. crontab itself has no way to compare and swap.
func lockDir(ctx context.Context, dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for err == nil {
		if err = syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			return f, nil
		} else if errors.Is(err, syscall.EWOULDBLOCK) {
			time.Sleep(5 * time.Millisecond)
			err = ctx.Err()
		}
	}
	return nil, errors.Join(err, f.Close())
}
