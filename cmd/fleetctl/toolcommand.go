package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"fleetmcp/cmd/internal/manual"
	"fleetmcp/tools/tool"
)

// A toolCommand is one way to call a tool: a pattern of words, and a flag for each argument.
type toolCommand struct {
	pattern
	app  *app
	tool *tool.Description

	args    arguments
	files   map[string]*string // local files that supply arguments
	hosts   hostFlags
	rollout rolloutFlags
}

func (c *toolCommand) attach(cmd *cobra.Command) {
	cmd.Use += c.usage()
	cmd.Short, cmd.Long = c.tool.Title, c.tool.Doc
	for _, name := range slices.Sorted(maps.Keys(c.presets)) {
		cmd.Short += " (" + name + " " + c.presets[name] + ")"
	}
	cmd.ValidArgsFunction = c.completeWord
	cmd.RunE = func(cmd *cobra.Command, words []string) error {
		request, err := c.request(cmd, words)
		if err != nil {
			return err
		}
		if rollout, err := c.rollout.wrap(request); err != nil {
			return err
		} else if rollout != nil {
			return c.app.rollOut(cmd.Context(), c.tool, rollout)
		}
		return c.app.run(cmd.Context(), request)
	}

	c.args, c.files = arguments{}, map[string]*string{}
	flags := cmd.Flags()
	flags.SortFlags = false
	// An argument may be spelt as the catalogue spells it.
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName { return pflag.NormalizedName(flagName(name)) })
	if !c.tool.Fleet || c.tool.Args.Find(hostArgument) != nil {
		c.hosts.add(c.app, cmd, c.tool)
	}
	for i := range c.tool.Args {
		f := &c.tool.Args[i]
		if _, preset := c.presets[f.Name]; preset || flags.Lookup(f.Name) != nil {
			continue
		}
		flag := flags.VarPF(argumentFlag{f, c.args}, f.Name, "", meaning(f))
		if c.hasSlot(f.Name) {
			flag.Usage = strings.TrimSuffix("or the word "+strings.ToUpper(f.Name)+"; "+flag.Usage, "; ")
			flag.Hidden = c.words[0] != verbTool && f.Name == argvArgument
		}
		if f.Type == tool.Boolean {
			flag.NoOptDefVal = "true"
		}
		completeFlag(cmd, f.Name, func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return c.completeArgument(cmd.Context(), f, typed)
		})
		if takesFile(f) {
			c.files[f.Name] = flags.String(f.Name+"-from", "", "read "+f.Name+" from this local `file`, or from stdin for -")
			completeFlag(cmd, f.Name+"-from", completeLocalFile)
		}
	}
	if needsHosts(c.tool) && !c.tool.Fleet {
		c.rollout.add(cmd)
	}
}

func (c *toolCommand) given(name string) bool {
	return c.args[name] != nil || c.files[name] != nil && *c.files[name] != "" || name == hostArgument && len(c.hosts.selectors) > 0
}

// request turns the parsed command line into a call.
func (c *toolCommand) request(cmd *cobra.Command, words []string) (request, error) {
	bound, surplus := c.bind(words, cmd.ArgsLenAtDash(), c.given)
	if len(surplus) > 0 {
		return request{}, c.surplusWord(cmd, surplus[0])
	}
	// Without --, a flag of the command that is also one of ours would be lost from it.
	if argv := bound[argvArgument]; len(argv) > 1 && cmd.ArgsLenAtDash() < 0 {
		return request{}, wrongCall("put the command after --, as in: %s", manual.Usage(cmd))
	}
	for _, s := range c.slots {
		if !s.optional && bound[s.name] == nil && !c.given(s.name) {
			return request{}, wrongCall("%s is missing: %s", s, manual.Usage(cmd))
		}
	}
	for name, value := range c.presets {
		bound[name] = []string{value}
	}
	for name, words := range bound {
		if err := c.fill(name, words); err != nil {
			return request{}, wrongCall("invalid %s %q: %v", strings.ToUpper(name), strings.Join(words, " "), err)
		}
	}
	if err := c.hosts.apply(c.tool, c.args); err != nil {
		return request{}, err
	}
	if err := c.readFiles(); err != nil {
		return request{}, err
	}
	// One job is asked for to see its output, which no table has room for.
	detailed := c.words[0] == verbDescribe || c.args["job_id"] != nil
	return request{tool: c.tool, args: c.args, unmerged: c.hosts.unmerged(), detailed: detailed}, nil
}

func (c *toolCommand) fill(name string, words []string) error {
	f := c.tool.Args.Find(name)
	if f == nil { // host or run_as
		f = &tool.Field{Name: name, Type: tool.String}
	}
	switch {
	case name == hostArgument:
		c.hosts.selectors, words = words, nil
	case f.Type != tool.Array:
		words = []string{strings.Join(words, " ")}
	}
	for _, word := range words {
		if err := c.args.set(f, word); err != nil {
			return err
		}
	}
	return nil
}

func (c *toolCommand) readFiles() error {
	stdinTaken := false
	for name, path := range c.files {
		if *path == "" {
			continue
		}
		if c.args[name] != nil {
			return wrongCall("give --%s or --%[1]s-from, not both", name)
		}
		if *path == "-" && stdinTaken {
			return wrongCall("only one argument can come from stdin")
		}
		stdinTaken = stdinTaken || *path == "-"
		text, err := readText(*path)
		if err != nil {
			return wrongCall("--%s-from: %v", name, err)
		}
		c.args[name] = text
	}
	return nil
}

func (c *toolCommand) surplusWord(cmd *cobra.Command, word string) error {
	hint := tool.Suggest(word, manual.Subcommands(cmd))
	switch {
	case strings.HasSuffix(hint, "?"):
	case cmd.Flags().Lookup(word) != nil:
		hint = "; did you mean --" + flagName(word) + "?"
	case !c.tool.Fleet && !c.given(hostArgument):
		hint = "; if it is a host, write -H " + word
	default:
		hint = ""
	}
	return wrongCall("unexpected word %q%s\nusage: %s", word, hint, manual.Usage(cmd))
}
