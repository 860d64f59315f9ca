package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"fleetmcp/cmd/internal/manage"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/policyfile"
	"fleetmcp/tools/tool"
)

func userCommand(g manage.Daemon) *cobra.Command {
	remove := &cobra.Command{
		Use: "remove NAME", Short: "Remove a user, and cut off their keys and tokens", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return g.Apply(cmd, manage.Change{Revokes: true, Edit: func(text []byte, policy *sshauth.Policy) ([]byte, error) {
				if err := checkUser(policy, args[0]); err != nil {
					return nil, err
				}
				return policyfile.RemoveUser(text, args[0])
			}})
		},
	}
	list := &cobra.Command{
		Use: "list", Short: "List the users", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return listUsers(cmd, g) },
	}
	return manage.Group("user", "Add, remove or list users", addUserCommand(g), remove, list)
}

func checkUser(policy *sshauth.Policy, name string) error {
	if policy.Users[name] == nil {
		return fmt.Errorf("there is no user %q%s", name, tool.Suggest(name, slices.Sorted(maps.Keys(policy.Users))))
	}
	return nil
}

func addUserCommand(g manage.Daemon) *cobra.Command {
	cmd := &cobra.Command{
		Use: "add NAME", Short: "Add a user", Args: cobra.ExactArgs(1),
		Example: "  fleet-gateway user add bob --key-file bob.pub --grant observe",
	}
	var user sshauth.User
	flags := cmd.Flags()
	flags.StringArrayVar((*[]string)(&user.Keys), "key", nil, "a public key, as a `line` of authorized_keys")
	keyFiles := flags.StringArray("key-file", nil, "a `file` of public keys to copy, or - for stdin")
	flags.StringSliceVar((*[]string)(&user.Principals), "principal", nil, "the `names` in the user's certificates")
	flags.StringSliceVar((*[]string)(&user.GrantNames), "grant", nil, "the user's `grants`, in order")
	flags.StringSliceVar((*[]string)(&user.Approves), "approves", nil, "the `grants` whose calls the user may approve")
	flags.BoolVar(&user.Admin, "admin", false, "let the user enrol and label hosts, and reload the configuration")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		user.Name = args[0]
		for _, path := range *keyFiles {
			data, err := manage.ReadInput(cmd, path)
			if err != nil {
				return err
			}
			lines, err := sshauth.KeyLines(path, data)
			if err != nil {
				return err
			}
			user.Keys = append(user.Keys, lines...)
		}
		return g.Apply(cmd, manage.Change{Edit: func(text []byte, policy *sshauth.Policy) ([]byte, error) {
			if policy.Users[user.Name] != nil {
				return nil, fmt.Errorf(`the user %s exists: change it with "policy edit"`, user.Name)
			}
			return policyfile.AddUser(text, &user)
		}})
	}
	return cmd
}

func listUsers(cmd *cobra.Command, g manage.Daemon) error {
	policy, err := g.Policy()
	if err != nil {
		return err
	}
	join := func(list []string) string { return cmp.Or(strings.Join(list, ","), "-") }
	table := newTable(cmd, "NAME\tKEYS\tTOKENS\tPRINCIPALS\tADMIN\tGRANTS\tAPPROVES")
	for _, name := range slices.Sorted(maps.Keys(policy.Users)) {
		u := policy.Users[name]
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%t\t%s\t%s\n", name, u.KeyCount(), len(u.Tokens), join(u.Principals), u.Admin, join(u.GrantNames), join(u.Approves))
	}
	return table.Flush()
}

func newTable(cmd *cobra.Command, heading string) *tabwriter.Writer {
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, heading)
	return table
}
