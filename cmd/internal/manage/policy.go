package manage

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"fleetmcp/cmd/internal/editor"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/owner"
	"fleetmcp/sshauth/policyfile"
)

// PolicyCommand returns "policy check" and "policy edit".
func (d Daemon) PolicyCommand() *cobra.Command {
	check := &cobra.Command{
		Use: "check [FILE]", Short: "Check the policy, and point out what is useless or amounts to root", Args: cobra.MaximumNArgs(1),
	}
	strict := check.Flags().Bool("strict", false, "fail on a warning too")
	check.RunE = func(cmd *cobra.Command, args []string) (err error) {
		file := policyfile.File{Tools: d.Tools}
		if len(args) == 1 {
			file.Path = args[0]
		} else if file, _, err = d.policyFile(); err != nil {
			return err
		}
		policy, err := file.Load()
		if err != nil {
			return err
		}
		warnings := d.review(cmd.OutOrStdout(), policy)
		if *strict && warnings > 0 {
			return fmt.Errorf("%s loads, but has warnings", file.Path)
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s: ok\n", file.Path)
		return err
	}
	edit := &cobra.Command{
		Use: "edit", Short: "Edit the policy, and store it only if it loads", Args: cobra.NoArgs,
		Long: "Opens a copy of the policy in $VISUAL, else $EDITOR. It replaces the policy only if it loads, " +
			"and if nobody has changed the policy meanwhile. Otherwise your version is kept in a file.",
		RunE: func(cmd *cobra.Command, _ []string) error { return d.edit(cmd) },
	}
	return Group("policy", "Check or edit who may do what", check, edit)
}

// review prints the findings, and counts those that are warnings. Root is often meant.
func (d Daemon) review(out io.Writer, policy *sshauth.Policy) (warnings int) {
	for _, f := range policy.Review(d.Side, d.Tools) {
		if f.Root {
			fmt.Fprintf(out, "note: [%s] amounts to root: %s\n", f.Table, f.Text)
		} else {
			fmt.Fprintf(out, "warning: [%s]: %s\n", f.Table, f.Text)
			warnings++
		}
	}
	return warnings
}

// edit takes no turn while the editor is open, which would hold up an urgent revocation.
func (d Daemon) edit(cmd *cobra.Command) error {
	file, _, err := d.policyFile()
	if err != nil {
		return err
	}
	turn, err := owner.TakeTurn(cmd.Context(), file.Path) // who may not change it learns that now
	if err != nil {
		return err
	}
	turn.End()
	dir, err := os.MkdirTemp("", "fleetmcp-policy-")
	if err != nil {
		return err
	}
	draft := filepath.Join(dir, filepath.Base(file.Path))
	if err := os.WriteFile(draft, turn.Text, 0o600); err != nil {
		return err
	}

	text, policy, err := editUntilValid(cmd, file, draft)
	settled := bytes.Equal(text, turn.Text)
	switch {
	case err != nil:
	case settled:
		cmd.PrintErrln("no change")
	default:
		d.review(cmd.ErrOrStderr(), policy)
		err = d.Apply(cmd, Change{Mends: true, Stored: func() { settled = true }, Edit: func(now []byte, _ *sshauth.Policy) ([]byte, error) {
			if !bytes.Equal(now, turn.Text) {
				return nil, fmt.Errorf("nothing was changed, since somebody else has changed %s meanwhile", file.Path)
			}
			return text, nil
		}})
	}
	if !settled {
		return fmt.Errorf("%v\nyour version is kept in %s", err, draft) //nolint:errorlint // an interrupt must not pass for success
	}
	return errors.Join(err, os.RemoveAll(dir))
}

func editUntilValid(cmd *cobra.Command, file policyfile.File, draft string) ([]byte, *sshauth.Policy, error) {
	for {
		failed := editor.Run(draft)
		text, err := os.ReadFile(draft)
		if err := errors.Join(failed, err); err != nil {
			return text, nil, err
		}
		policy, err := file.Parse(text)
		if err == nil {
			return text, policy, nil
		}
		if !term.IsTerminal(int(os.Stdin.Fd())) || !agrees(cmd, fmt.Sprintf("%v\nEdit it again? [Y/n] ", err)) {
			return text, nil, fmt.Errorf("nothing was changed, since the policy would not load: %w", err)
		}
	}
}

func agrees(cmd *cobra.Command, question string) bool {
	cmd.PrintErr(question)
	answer := make(chan bool, 1)
	go func() {
		line := make([]byte, 256)
		n, err := os.Stdin.Read(line) // a terminal gives one line
		answer <- err == nil && !strings.HasPrefix(strings.ToLower(strings.TrimSpace(string(line[:n]))), "n")
	}()
	select {
	case yes := <-answer:
		return yes
	case <-cmd.Context().Done():
		return false
	}
}
