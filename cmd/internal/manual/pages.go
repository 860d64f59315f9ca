package manual

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// Command returns the hidden command that prints the reference of its program.
func Command() *cobra.Command {
	cmd := &cobra.Command{Use: "manual", Short: "Print the reference of every command", Hidden: true}
	for name, write := range map[string]func(*article, io.Writer){"markdown": (*article).writeMarkdown, "man": (*article).writeRoff} {
		cmd.AddCommand(&cobra.Command{Use: name, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
			page := bufio.NewWriter(cmd.OutOrStdout())
			for _, a := range appendArticles(nil, cmd.Root()) {
				write(a, page)
			}
			return page.Flush()
		}})
	}
	return cmd
}

// An article covers the commands that have one description, such as the verbs of one tool.
type article struct {
	*cobra.Command // the first of them
	usages         []string
	titles         []string
}

// appendArticles adds the commands of a tree that have something of their own to say.
func appendArticles(all []*article, cmd *cobra.Command) []*article {
	brief := has(cmd, Brief) || cmd.Name() == "completion"
	if !cmd.HasParent() || !IsGroup(cmd) || brief || cmd.Long+cmd.Example != "" || cmd.HasAvailablePersistentFlags() {
		i := slices.IndexFunc(all, func(a *article) bool { return cmd.Long != "" && a.Long == cmd.Long })
		if i < 0 {
			i, all = len(all), append(all, &article{Command: cmd})
		}
		all[i].usages = append(all[i].usages, Usage(cmd))
		all[i].titles = append(all[i].titles, strings.TrimPrefix(cmd.CommandPath(), cmd.Root().Name()+" "))
	}
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() && !brief && !has(sub, Omit) {
			all = appendArticles(all, sub)
		}
	}
	return all
}

func (a *article) sections() []Section {
	if has(a.Command, Brief) {
		return nil
	}
	return Sections(a.Command)
}

func (a *article) about() string { return strings.TrimSpace(cmp.Or(a.Long, a.Short)) }

// Markdown escapes what Markdown would take for markup, outside code spans.
func Markdown(text string) string {
	spans := strings.Split(text, "`")
	for i := 0; i < len(spans); i += 2 {
		spans[i] = strings.NewReplacer("*", `\*`, "<", `\<`).Replace(spans[i])
	}
	return strings.ReplaceAll(strings.Join(spans, "`"), "|", `\|`)
}

func (a *article) writeMarkdown(page io.Writer) {
	heading := "## " + a.Name()
	if a.HasParent() {
		heading = "### " + a.Root().Name() + " " + strings.Join(a.titles, ", ")
	}
	fmt.Fprintf(page, "\n%s\n\n%s\n\n```\n%s\n", heading, Markdown(a.about()), strings.Join(a.usages, "\n"))
	if a.Example != "" {
		fmt.Fprintf(page, "\n%s\n", a.Example)
	}
	fmt.Fprintln(page, "```")
	for _, s := range a.sections() {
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

func (a *article) writeRoff(page io.Writer) {
	if a.HasParent() {
		for _, usage := range a.usages {
			fmt.Fprintf(page, ".SS %s\n", roff(usage))
		}
	} else {
		fmt.Fprintf(page, ".TH %s 1 \"\" fleetmcp\n.nh\n.ad l\n.SH NAME\n%s \\- %s\n.SH SYNOPSIS\n%s\n.SH DESCRIPTION\n",
			strings.ToUpper(a.Name()), a.Name(), a.Short, roff(a.usages[0]))
		defer fmt.Fprintln(page, ".SH COMMANDS")
	}
	fmt.Fprintln(page, roff(a.about()))
	if a.Example != "" {
		fmt.Fprintf(page, ".PP\n.RS\n.nf\n%s\n.fi\n.RE\n", roff(a.Example))
	}
	for _, s := range a.sections() {
		for _, e := range s.Entries {
			fmt.Fprintf(page, ".TP\n.B %s\n%s\n", roff(e.Term), roff(e.Meaning))
		}
	}
}
