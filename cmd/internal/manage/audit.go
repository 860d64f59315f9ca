package manage

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"fleetmcp/sshauth/audit"
)

const followInterval = 200 * time.Millisecond

// AuditCommand returns "audit tail", "audit verify" and "audit head".
func (d Daemon) AuditCommand() *cobra.Command {
	group := Group("audit", "Read or verify the audit log")
	given := group.PersistentFlags().String("dir", "", "the `folder` of another log, such as a copy")
	// Each command works on a folder.
	add := func(cmd *cobra.Command, run func(cmd *cobra.Command, dir string) error) {
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(cmd *cobra.Command, _ []string) error {
			if *given != "" {
				return run(cmd, *given)
			}
			places, err := d.Locate()
			if err != nil {
				return err
			}
			return run(cmd, places.Audit.Dir)
		}
		group.AddCommand(cmd)
	}

	var t tail
	cmd := &cobra.Command{Use: "tail", Short: "Show the last entries"}
	cmd.Flags().UintVarP(&t.lines, "lines", "n", 20, "how many to show")
	cmd.Flags().BoolVarP(&t.follow, "follow", "f", false, "go on showing new entries")
	cmd.Flags().BoolVar(&t.json, "json", false, "print the lines as they are stored")
	cmd.Flags().StringVar(&t.user, "user", "", "only this `user`'s")
	cmd.Flags().StringVar(&t.call, "call", "", "only those of the call with this `id`")
	cmd.Flags().StringVar(&t.tool, "tool", "", "only those of this `tool`")
	cmd.Flags().Func("event", "only this `kind`: "+fmt.Sprint(audit.Events()), func(event string) error {
		if t.event = audit.Event(event); !slices.Contains(audit.Events(), t.event) {
			return fmt.Errorf("choose from %v", audit.Events())
		}
		return nil
	})
	add(cmd, t.run)

	cmd = &cobra.Command{Use: "verify", Short: "Check that no entry was edited, removed, moved or cut off"}
	heads := cmd.Flags().String("head", "", "a `file` of what \"audit head\" printed earlier, or - for stdin")
	add(cmd, func(cmd *cobra.Command, dir string) error { return verify(cmd, dir, *heads) })

	add(&cobra.Command{Use: "head", Short: "Print the log's heads, to keep on another machine"}, func(cmd *cobra.Command, dir string) error {
		text, err := audit.Heads(dir)
		if err == nil {
			_, err = io.WriteString(cmd.OutOrStdout(), text)
		}
		return err
	})
	return group
}

func verify(cmd *cobra.Command, dir, headFile string) (err error) {
	var heads []byte
	if cmd.Flags().Changed("head") {
		if heads, err = ReadInput(cmd, headFile); err != nil {
			return err
		}
		if strings.TrimSpace(string(heads)) == "" {
			return errors.New("--head holds no head, so it vouches for nothing")
		}
	}
	reports, err := audit.Verify(dir, string(heads))
	for _, r := range reports {
		switch out := cmd.OutOrStdout(); {
		case r.Faults != nil:
			fmt.Fprintln(out, strings.Join(r.Faults, "\n"))
			err = errors.New("the audit log is damaged")
		case r.Last < r.First:
			fmt.Fprintf(out, "%s.log: no entries yet\n", r.Chain)
		default:
			fmt.Fprintf(out, "%s.log: entries %d to %d are intact\n", r.Chain, r.First, r.Last)
		}
	}
	return err
}

// ReadInput reads a file, or stdin for "-".
func ReadInput(cmd *cobra.Command, path string) ([]byte, error) {
	if path == "-" {
		return io.ReadAll(cmd.InOrStdin())
	}
	return os.ReadFile(path)
}

type tail struct {
	lines            uint
	follow, json     bool
	user, call, tool string
	event            audit.Event
}

func (t *tail) keeps(l *audit.Line) bool {
	return cmp.Or(t.user, l.User) == l.User && cmp.Or(t.call, l.CallID) == l.CallID &&
		cmp.Or(t.tool, l.Tool) == l.Tool && cmp.Or(t.event, l.Event) == l.Event
}

func (t *tail) run(cmd *cobra.Command, dir string) error {
	lines, reader, err := audit.Tail(dir, int(min(t.lines, 1<<30)), t.keeps)
	for ; err == nil; lines, err = reader.More() {
		for _, line := range lines {
			text := line.Text
			if !t.json {
				text = describeLine(line) + "\n"
			}
			if _, err := io.WriteString(cmd.OutOrStdout(), text); err != nil {
				return err
			}
		}
		if !t.follow {
			break
		}
		select {
		case <-cmd.Context().Done():
			return nil
		case <-time.After(followInterval):
		}
	}
	return err
}

// describeLine spells an entry for people. Callers' text cannot act on the terminal, or pass for another field.
func describeLine(l *audit.Line) string {
	words := []string{l.Time.Format("2006-01-02T15:04:05.000Z"), string(l.Event)}
	add := func(name, value string) {
		if strings.ContainsAny(value, ` "`) {
			value = strconv.Quote(value)
		}
		if value != "" {
			words = append(words, name+"="+value)
		}
	}
	for _, field := range [][2]string{
		{"user", l.User}, {"via", l.Via}, {"from", l.From}, {"key", l.Key}, {"tool", l.Tool}, {"hosts", l.Hosts},
		{"account", l.Account}, {"grant", l.Grant}, {"status", string(l.Status)}, {"code", l.Code},
	} {
		add(field[0], field[1])
	}
	for _, status := range slices.Sorted(maps.Keys(l.Outcomes)) {
		add(string(status), l.Outcomes[status])
	}
	if l.Suppressed > 0 {
		add("suppressed", strconv.Itoa(l.Suppressed))
	}
	add("call", l.CallID)
	add("message", l.Message)
	if len(l.Args) > len("{}") {
		words = append(words, "args="+string(l.Args))
	}
	var line strings.Builder
	for _, r := range strings.Join(words, " ") {
		if strconv.IsPrint(r) {
			line.WriteRune(r)
		} else {
			line.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return line.String()
}
