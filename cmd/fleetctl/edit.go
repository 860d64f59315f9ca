package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/cmd/internal/editor"
	"fleetmcp/tools/tool"
)

// An editable is a kind of text on a host that can be opened in an editor.
type editable struct {
	use, short string
	reader     string // the tool that returns it
	// write gives the tool and arguments that turn before into after.
	write func(before, after string) (string, arguments)
}

func (a *app) editCommand() *cobra.Command {
	cmd := group("edit", "Change a file or a crontab in your editor")
	cmd.GroupID = groupChange
	cmd.AddCommand(
		a.editorCommand(editable{"file PATH", "Edit a file in your editor", "read_file", writeFileEdit}),
		a.editorCommand(editable{"crontab", "Edit an account's crontab in your editor", "list_crontabs",
			func(_, after string) (string, arguments) { return "set_crontab", arguments{"content": after} }}),
	)
	return cmd
}

func (a *app) editorCommand(e editable) *cobra.Command {
	completer := &toolCommand{app: a, tool: &tool.Description{Name: "edit", Effect: tool.Change}}
	hosts, takesPath := &completer.hosts, strings.HasSuffix(e.use, "PATH")
	cmd := &cobra.Command{
		Use: e.use, Short: e.short, Args: exactly(strings.Count(e.use, " ")),
		Long: e.short + " ($VISUAL, else $EDITOR), and stores it only if nobody has changed it meanwhile. " +
			"Several hosts must all have the same text. If storing fails, your version is kept in a local file.",
		RunE: func(cmd *cobra.Command, words []string) error {
			where := arguments{}
			if takesPath {
				where[pathArgument] = words[0]
			}
			if err := hosts.apply(completer.tool, where); err != nil {
				return err
			}
			return a.edit(cmd.Context(), e, where, hosts.unmerged())
		},
	}
	if takesPath {
		cmd.ValidArgsFunction = func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return completer.completePath(cmd.Context(), typed)
		}
	}
	hosts.add(a, cmd, completer.tool)
	return cmd
}

// An original is a text as a host has it.
type original struct {
	Content   *string `json:"content"` // of a file
	Text      *string `json:"text"`    // of a crontab
	SHA256    string  `json:"sha256"`
	Truncated bool    `json:"truncated"`
}

func (a *app) edit(ctx context.Context, e editable, where arguments, unmerged bool) error {
	before, sha256, err := a.readOriginal(ctx, e.reader, where)
	if err != nil {
		return err
	}
	name, _ := where[pathArgument].(string)
	draft, err := writeDraft(cmp.Or(name, "crontab"), before)
	if err != nil {
		return err
	}
	editorErr := editor.Run(draft)
	after, err := readText(draft)
	switch {
	case err == nil && after == before:
		if editorErr == nil {
			a.Err.Say(console.Dim, "no change")
		}
		return errors.Join(editorErr, os.RemoveAll(filepath.Dir(draft)))
	case err == nil && editorErr == nil:
		writer, args := e.write(before, after)
		maps.Copy(args, where)
		args["if_match"] = sha256
		if err = a.store(ctx, writer, request{args: args, unmerged: unmerged}); err == nil {
			return os.RemoveAll(filepath.Dir(draft))
		}
	}
	status, reported := errors.AsType[exitStatus](err)
	if !reported {
		status = a.report(cmp.Or(editorErr, err))
	}
	a.Err.Say(console.Yellow, "your version is kept in %s", draft)
	return status
}

func (a *app) store(ctx context.Context, writer string, r request) (err error) {
	if r.tool, err = a.describe(ctx, writer); err != nil {
		return err
	}
	return a.run(ctx, r)
}

// readOriginal returns the text that every chosen host has, and its hash.
func (a *app) readOriginal(ctx context.Context, reader string, where arguments) (text, sha256 string, err error) {
	d, err := a.describe(ctx, reader)
	if err != nil {
		return "", "", err
	}
	reply, err := a.call(ctx, request{tool: d, args: where, unmerged: true})
	if err != nil {
		return "", "", err
	}
	if reply.failed && reply.fleet != nil {
		a.printer().Failures(reply.fleet)
		return "", "", errors.New("not every host could be read, so nothing is edited")
	}
	var copies []original
	if err := decodeEach(reply, &copies); err != nil {
		return "", "", err
	}
	first := copies[0]
	content := cmp.Or(first.Content, first.Text)
	switch {
	case content == nil || first.SHA256 == "" || first.Content != nil && first.Truncated:
		return "", "", errors.New("it cannot be read whole as text, so it cannot be edited here; `fleetctl tool edit_file` changes lines of a large file")
	case slices.ContainsFunc(copies, func(other original) bool { return other.SHA256 != first.SHA256 }):
		return "", "", errors.New("the hosts do not all have the same text; see how with `fleetctl get`, and edit each kind by itself")
	}
	return *content, first.SHA256, nil
}

// writeDraft puts the text in a private folder, under a name that tells the editor its syntax.
func writeDraft(name, text string) (string, error) {
	dir, err := os.MkdirTemp("", "fleetctl-edit-")
	if err != nil {
		return "", err
	}
	draft := filepath.Join(dir, strings.Map(func(r rune) rune {
		if !plainRune(r) || r == ':' || r == '%' {
			return '_'
		}
		return r
	}, path.Base(name)))
	return draft, os.WriteFile(draft, []byte(text), 0o600)
}

// writeFileEdit replaces every line through edit_file, which keeps what a read
// cannot show: the secrets behind placeholders, and bytes that are not UTF-8.
func writeFileEdit(before, after string) (string, arguments) {
	if before == "" { // there is no line to replace
		return "write_file", arguments{"content": after}
	}
	lines := strings.Count(strings.TrimSuffix(before, "\n"), "\n") + 1
	return "edit_file", arguments{"start_line": 1, "end_line": lines, "new": after}
}
