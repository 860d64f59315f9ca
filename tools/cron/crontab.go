package cron

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"fleetmcp/tools/tool"
)

var errNoCrontab = errors.New("the account has no crontab")

// crontab runs the program of that name, and returns what it prints.
func crontab(ctx context.Context, stdin, arg string) (string, error) {
	cmd := exec.CommandContext(ctx, "crontab", arg)
	var stdout, stderr strings.Builder
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = append(os.Environ(), "LC_ALL=C"), strings.NewReader(stdin), &stdout, &stderr
	err := cmd.Run()
	said := strings.Join(strings.Fields(stderr.String()), " ")
	switch {
	case err == nil:
		return stdout.String(), nil
	case ctx.Err() != nil:
		return "", ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return "", tool.Failed("cron_unavailable", "this host has no crontab program: its scheduled jobs may be in list_timers")
	case strings.HasPrefix(said, "no crontab for "):
		return "", errNoCrontab
	case strings.Contains(said, "not allowed to"), strings.Contains(said, "cannot use this program"):
		return "", tool.Failed("cron_denied", "cron.allow or cron.deny keeps this account from crontab: %s", said)
	case strings.Contains(said, "can't install"):
		return "", tool.Failed("invalid_content", "crontab refused it, and the old one stands: %s", said)
	}
	return "", tool.Failed("crontab_failed", "crontab %s failed (%v): %s", arg, err, said)
}

// readOwn returns the account's crontab. Having none is no error, but any other
// failure is: an unread crontab that passed for an empty one would be overwritten.
func readOwn(ctx context.Context) (text string, exists bool, err error) {
	text, err = crontab(ctx, "", "-l")
	if errors.Is(err, errNoCrontab) {
		return "", false, nil
	}
	return text, err == nil, err
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
