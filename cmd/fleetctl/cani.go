package main

import (
	"context"
	"errors"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"fleetmcp/cmd/internal/manual"
	"fleetmcp/fleet/admin"
	"fleetmcp/tools/tool"
)

const verbCanI = "can-i"

// addCanI adds can-i. Only when words ask for it does it get a twin of each tool's command.
func (a *app) addCanI(root *cobra.Command, tools []tool.Description, words []string) {
	canI := group(verbCanI, "Ask whether a command would be allowed, and why")
	canI.GroupID, canI.Annotations[manual.Brief] = groupLook, ""
	canI.Long = "Goes before a command or a tool's name, and shows for each host which grant allows the call, or why none does. " +
		"Nothing runs. It exits 0 only if every answer is yes."
	canI.Example = "fleetctl can-i restart service nginx -H role=web\nfleetctl can-i read_file --path /etc/shadow --run-as root --as bob"
	user := canI.PersistentFlags().String("as", "", "ask about this `user`; for admins")
	root.AddCommand(canI)
	if len(words) == 0 || words[0] != verbCanI {
		return
	}
	for i := range tools {
		d := &tools[i]
		for _, text := range append([]string{d.Name, verbTool + " " + d.Name}, d.Commands...) {
			c := &toolCommand{tool: d, pattern: parsePattern(text, d.Args)}
			if cmd := a.place(canI, c); cmd != nil {
				cmd.RunE = func(cmd *cobra.Command, words []string) error { return c.ask(cmd, words, *user) }
			}
		}
	}
	addOtherNumbers(canI)
}

// ask takes the place of running a tool.
func (c *toolCommand) ask(cmd *cobra.Command, words []string, user string) error {
	if !c.tool.Fleet && len(c.hosts.selectors) == 0 && !c.hasSlot(hostArgument) {
		c.hosts.selectors = []string{"all"} // even for a change, since nothing runs
	}
	r, err := c.request(cmd, words)
	if err != nil {
		return err
	}
	args, err := json.Marshal(r.args)
	if err != nil {
		return err
	}
	return c.app.canI(cmd.Context(), admin.CanIRequest{Tool: c.tool.Name, Args: args, As: user})
}

func (a *app) canI(ctx context.Context, request admin.CanIRequest) error {
	session, err := a.connect(ctx)
	if err != nil {
		return err
	}
	if session.SSH == nil {
		return errors.New("can-i needs an SSH connection; with a token, `fleetctl whoami` shows your grants")
	}
	verdicts, err := admin.CanI.Call(ctx, session.SSH, request)
	if err != nil {
		return err
	}
	if err := a.printer().Value(verdicts, nil); err != nil {
		return err
	}
	if slices.ContainsFunc(verdicts, func(v admin.Verdict) bool { return v.Answer != admin.Yes }) {
		return exitFailure
	}
	return nil
}
