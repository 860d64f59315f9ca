package manual

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
)

// Command returns the hidden command that prints the reference of its program.
func Command() *cobra.Command {
	cmd := &cobra.Command{Use: "manual", Short: "Print the reference of every command", Hidden: true}
	for name, write := range map[string]func(io.Writer, *cobra.Command){"markdown": writeMarkdown, "man": writeRoff} {
		cmd.AddCommand(&cobra.Command{Use: name, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
			page := bufio.NewWriter(cmd.OutOrStdout())
			visit(cmd.Root(), func(cmd *cobra.Command) { write(page, cmd) })
			return page.Flush()
		}})
	}
	return cmd
}

// visit walks the commands that have something of their own to say.
func visit(cmd *cobra.Command, write func(*cobra.Command)) {
	if !cmd.HasParent() || !IsGroup(cmd) || isBrief(cmd) || cmd.Long+cmd.Example != "" || cmd.HasAvailablePersistentFlags() {
		write(cmd)
	}
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() && !isBrief(cmd) {
			visit(sub, write)
		}
	}
}

func isBrief(cmd *cobra.Command) bool { return has(cmd, Brief) || cmd.Name() == "completion" }

func ownSections(cmd *cobra.Command) []Section {
	if has(cmd, Brief) {
		return nil
	}
	return Sections(cmd)
}

func about(cmd *cobra.Command) string { return strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short)) }

// Markdown escapes what Markdown would take for markup, outside code spans.
func Markdown(text string) string {
	spans := strings.Split(text, "`")
	for i := 0; i < len(spans); i += 2 {
		spans[i] = strings.NewReplacer("*", `\*`, "<", `\<`).Replace(spans[i])
	}
	return strings.ReplaceAll(strings.Join(spans, "`"), "|", `\|`)
}

func writeMarkdown(page io.Writer, cmd *cobra.Command) {
	heading := "###"
	if !cmd.HasParent() {
		heading = "##"
	}
	fmt.Fprintf(page, "\n%s %s\n\n%s\n\n```\n%s\n", heading, cmd.CommandPath(), Markdown(about(cmd)), Usage(cmd))
	if cmd.Example != "" {
		fmt.Fprintf(page, "\n%s\n", cmd.Example)
	}
	fmt.Fprintln(page, "```")
	for _, s := range ownSections(cmd) {
		s.WriteMarkdown(page)
	}
}

// WriteMarkdown writes the section as a table, unless it is empty.
func (s Section) WriteMarkdown(page io.Writer) {
	if len(s.Entries) > 0 {
		fmt.Fprintf(page, "\n| %s | |\n|---|---|\n", s.Title)
	}
	for _, e := range s.Entries {
		fmt.Fprintf(page, "| %s | %s |\n", Markdown("`"+strings.TrimSpace(e.Term)+"`"), Markdown(e.Meaning))
	}
}

// roff escapes text. \& keeps a line that starts with a dot or a quote from being a request.
func roff(text string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "\n", "\n\\&").Replace(strings.TrimSpace(text))
}

func writeRoff(page io.Writer, cmd *cobra.Command) {
	if cmd.HasParent() {
		fmt.Fprintf(page, ".SS %s\n", roff(Usage(cmd)))
	} else {
		fmt.Fprintf(page, ".TH %s 1 \"\" fleetmcp\n.nh\n.ad l\n.SH NAME\n%s \\- %s\n.SH SYNOPSIS\n%s\n.SH DESCRIPTION\n",
			strings.ToUpper(cmd.Name()), cmd.Name(), cmd.Short, roff(Usage(cmd)))
		defer fmt.Fprintln(page, ".SH COMMANDS")
	}
	fmt.Fprintln(page, roff(about(cmd)))
	if cmd.Example != "" {
		fmt.Fprintf(page, ".PP\n.RS\n.nf\n%s\n.fi\n.RE\n", roff(cmd.Example))
	}
	for _, s := range ownSections(cmd) {
		for _, e := range s.Entries {
			fmt.Fprintf(page, ".TP\n.B %s\n%s\n", roff(e.Term), roff(e.Meaning))
		}
	}
}
