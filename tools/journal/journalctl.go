package journal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"

	"fleetmcp/tools/tool"
)

// journalctl streams the entries that args select, until each returns false.
// limited reports that the account sees only what it has logged itself.
func journalctl(ctx context.Context, args []string, each func(*record) bool) (limited bool, err error) {
	cmd := exec.CommandContext(ctx, "journalctl", append([]string{"--output=export", outputFields, "--all", "--no-pager"}, args...)...)
	cmd.Env = []string{"LC_ALL=C"}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return false, err
	}
	if err := cmd.Start(); errors.Is(err, exec.ErrNotFound) {
		return false, tool.Failed("journal_unavailable", "this host has no journalctl: read its log files with search_files")
	} else if err != nil {
		return false, err
	}

	entries := newExportReader(stdout)
	err = entries.next()
	found := err == nil
	for err == nil && each(&entries.record) {
		err = entries.next()
	}
	files := localStore()
	limited = files.limited()
	// Output that ends, even in mid-entry, is explained by how journalctl exits.
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		_ = cmd.Process.Kill()         // it may have exited already
		go func() { _ = cmd.Wait() }() // unmapping its files is no reason to keep the caller waiting
		if err != nil {
			return limited, fmt.Errorf("reading the output of journalctl: %w", err)
		}
		return limited, nil
	}
	exit := cmd.Wait()
	said := strings.TrimSpace(stderr.String())
	noMatch := !found && said == "" && cmd.ProcessState.ExitCode() == 1 // how --grep says so
	switch {
	case ctx.Err() != nil:
		return limited, ctx.Err()
	case strings.Contains(said, "insufficient permissions"):
		return limited, errNoAccess
	case exit != nil && !noMatch:
		return limited, fmt.Errorf("journalctl: %s (%w)", said[strings.LastIndexByte(said, '\n')+1:], exit)
	case !errors.Is(err, io.EOF):
		return limited, fmt.Errorf("reading the output of journalctl: %w", err)
	case !found && !limited && !files.exists():
		return limited, errNoJournal
	}
	return limited, nil
}
