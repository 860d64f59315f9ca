package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"fleetmcp/cmd/fleetctl/internal/connect"
	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/cmd/fleetctl/internal/render"
	"fleetmcp/cmd/internal/manual"
	"fleetmcp/fleet/release"
	"fleetmcp/tools/tool"
)

// glanceTimeout bounds help and completion, which nobody expects to wait for.
const glanceTimeout = 3 * time.Second

// An app is one run of fleetctl.
type app struct {
	*console.Console
	settings connect.Settings // as the flags give them
	format   render.Format
	// unattended forbids prompts, as while the shell waits for completions.
	unattended bool
	// consents answers for the user when a grant asks for confirmation.
	consents bool

	session  *connect.Session
	tools    []tool.Description
	glossary glossary
}

// connect opens the connection to the server, once.
func (a *app) connect(ctx context.Context) (*connect.Session, error) {
	if a.session != nil {
		return a.session, nil
	}
	settings, err := a.settings.Resolve()
	if err != nil {
		return nil, err
	}
	var person connect.Person
	if a.canAsk() {
		person = a.Console
	}
	session, err := connect.Open(ctx, settings, person, a.Err.Writer)
	if err == nil {
		a.session = session
	}
	return session, err
}

func (a *app) canAsk() bool { return a.Err.Terminal && !a.unattended }

func (a *app) close() {
	if a.session != nil {
		_ = a.session.Close()
	}
}

// catalogue returns the server's tools, read once.
func (a *app) catalogue(ctx context.Context) ([]tool.Description, error) {
	if a.tools != nil {
		return a.tools, nil
	}
	session, err := a.connect(ctx)
	if err != nil {
		return nil, err
	}
	a.tools, err = session.Catalogue(ctx)
	return a.tools, err
}

// toolsFor returns at least the tools that a command line may mean. A few
// cost far less to fetch, read and make commands of than all.
func (a *app) toolsFor(ctx context.Context, line firstReading) ([]tool.Description, error) {
	// describe borrows the nouns of get, and can-i all words.
	if a.unattended || line.words[0] == verbDescribe || line.words[0] == verbCanI {
		return a.catalogue(ctx)
	}
	session, err := a.connect(ctx)
	if err != nil {
		return nil, err
	}
	return session.Catalogue(ctx, line.words[:min(len(line.words), 2)]...)
}

// describe finds one of the server's tools.
func (a *app) describe(ctx context.Context, name string) (*tool.Description, error) {
	tools, err := a.catalogue(ctx)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(tools, func(d tool.Description) bool { return d.Name == name }); i >= 0 {
		return &tools[i], nil
	}
	return nil, fmt.Errorf("the server does not offer you the tool %s; `fleetctl get mcp-api tools` lists those it does", name)
}

// printer writes answers in the format that -o chose.
func (a *app) printer() *render.Printer {
	return &render.Printer{Console: a.Console, Format: a.format, Now: time.Now(), Heard: a.glossary.hear}
}

func (a *app) rootCommand() *cobra.Command {
	root := group("fleetctl", "Operate a fleet of Linux servers")
	root.Long = "fleetctl sees and operates a fleet of Linux servers through a fleetmcp gateway. " +
		"-H chooses hosts: a read goes to all without it, and a change needs it. " +
		"The exit status is 0 when every host succeeded, 1 when any did not, and 2 for a wrong call."
	root.Example = `fleetctl inventory
fleetctl get services --state failed
fleetctl get file /etc/nginx/nginx.conf -H 'web-*'
fleetctl get filesystems --where 'used_percent>90'
fleetctl restart service nginx -H web-1
fleetctl exec -H role=db -- uptime`
	root.Version = release.Version()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	root.SetHelpFunc(func(cmd *cobra.Command, _ []string) { a.help(cmd) })
	root.SetFlagErrorFunc(explainFlagError)
	root.AddGroup(
		&cobra.Group{ID: groupLook, Title: "Look"},
		&cobra.Group{ID: groupChange, Title: "Change"},
		&cobra.Group{ID: groupManage, Title: "Manage the fleet"},
		&cobra.Group{ID: groupSelf, Title: "Set up"},
	)
	root.SetCompletionCommandGroupID(groupSelf)
	root.SetHelpCommandGroupID(groupSelf)
	root.CompletionOptions.SetDefaultShellCompDirective(noFiles)

	flags := root.PersistentFlags()
	flags.VarP(&a.format, "output", "o", "table, wide, json or yaml")
	flags.BoolVar(&a.consents, "yes", false, "confirm a change whose grant asks for it, without being asked")
	a.settings.AddFlags(flags)
	flags.SortFlags = false
	completeFlag(root, "output", cobra.FixedCompletions(render.Formats(), noFiles))
	completeFlag(root, "gateway", completeContexts)
	for _, name := range []string{"identity", "known-hosts", "ssh-config", "token-file"} {
		completeFlag(root, name, completeLocalFile)
	}
	root.AddCommand(a.builtins()...)
	root.InitDefaultCompletionCmd()
	return root
}

// execute runs a command line. The line is read twice: first for the server,
// whose catalogue says what the commands are, and then for the command.
func (a *app) execute(ctx context.Context, args []string) error {
	root := a.rootCommand()
	first := glance(args)
	a.settings = first.settings
	a.unattended = first.completing || len(first.words) == 0
	if a.unattended {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, glanceTimeout)
		defer cancel()
	}
	if !first.version && (len(first.words) == 0 || subcommand(root, first.words[0]) == nil) {
		switch tools, err := a.toolsFor(ctx, first); {
		case err == nil:
			a.addVerbs(root, tools)
			a.addCanI(root, tools, first.words)
		case !a.unattended:
			return err
		case !first.completing:
			defer a.Err.Say(console.Yellow, "\nMost commands (get, describe, exec, restart, ...) come from the gateway and are not shown:\n%v", err)
		}
	}

	started := false
	root.PersistentPreRunE = func(*cobra.Command, []string) error {
		if a.session != nil && a.settings != first.settings {
			return wrongCall("a flag's value was taken for a connection flag: write it as --flag=VALUE")
		}
		started = true
		return nil
	}
	if !first.completing {
		a.settings = connect.Settings{} // the second reading fills them again
	}
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err != nil && !started {
		return wrongCall("%v", err)
	}
	return err
}

// A firstReading is what a command line says before its commands are known.
type firstReading struct {
	settings            connect.Settings
	words               []string
	version, completing bool
}

func glance(args []string) firstReading {
	var r firstReading
	if len(args) > 0 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) {
		r.completing, args = true, args[1:]
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	r.settings.AddFlags(flags)
	flags.StringP("host", "H", "", "")
	flags.StringP("output", "o", "", "")
	// Their values often start with a dash, and -size would otherwise read as -i ze.
	for _, name := range []string{"sort", "grep", "old", "new", "content", "mode"} {
		flags.String(name, "", "")
	}
	flags.BoolP("help", "h", false, "")
	flags.Bool("yes", false, "")
	flags.Bool("merge", true, "")
	flags.BoolVarP(&r.version, "version", "v", false, "")
	_ = flags.Parse(args) // the second reading reports what is wrong
	if r.words = flags.Args(); flags.ArgsLenAtDash() >= 0 {
		r.words = r.words[:flags.ArgsLenAtDash()]
	}
	if len(r.words) > 0 && r.words[0] == "help" {
		r.words = r.words[1:]
	}
	r.version = r.version && len(r.words) == 0
	return r
}

// explainFlagError suggests the flag that was meant.
func explainFlagError(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	if words := cmd.Flags().Args(); manual.IsGroup(cmd) && len(words) > 0 {
		return unknownWord(cmd, words[0]) // the flag may be right for the command that was meant
	}
	if strings.Contains(cmd.Use, " -- ") {
		return fmt.Errorf("%w; put the command after --, as in: %s", err, cmd.UseLine())
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, "--"+f.Name) })
	if hint := tool.Suggest("--"+unknown.GetSpecifiedName(), names); unknown.GetSpecifiedShortnames() == "" && strings.HasSuffix(hint, "?") {
		return fmt.Errorf("%w%s", err, hint)
	}
	return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
}
