package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"fleetmcp/cmd/internal/manage"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/policyfile"
	"fleetmcp/tools/tool"
)

func tokenCommand(g manage.Daemon) *cobra.Command {
	revoke := &cobra.Command{
		Use: "revoke ID", Short: "Revoke a token, and end its sessions", Args: cobra.ExactArgs(1),
		Long: `Revokes a token, and ends its sessions. Give its id from "token list", the token itself, or - to read either from stdin.`,
		RunE: func(cmd *cobra.Command, args []string) error { return revokeToken(cmd, g, args[0]) },
	}
	list := &cobra.Command{
		Use: "list", Short: "List the tokens by their ids", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return listTokens(cmd, g) },
	}
	return manage.Group("token", "Create, revoke or list bearer tokens for HTTP", createTokenCommand(g), revoke, list)
}

func createTokenCommand(g manage.Daemon) *cobra.Command {
	cmd := &cobra.Command{
		Use: "create USER", Short: "Print a new token, once; only its hash is stored", Args: cobra.ExactArgs(1),
		Example: "  fleet-gateway token create assistant --expires 90d --name laptop",
	}
	var expires time.Time
	var label string
	cmd.Flags().Func("expires", "`when` it ends: 12h, 90d, 2030-01-31 or 2030-01-31T12:00:00Z (default never)", func(text string) (err error) {
		expires, err = parseExpiry(text)
		return err
	})
	cmd.Flags().Func("name", "a `word` to know it by", func(name string) error {
		label = " name=" + name
		return sshauth.ValidName(name)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		secret, entry := sshauth.NewToken(expires)
		var unshown error
		err := g.Apply(cmd, manage.Change{
			Edit: func(text []byte, policy *sshauth.Policy) ([]byte, error) {
				if err := checkUser(policy, args[0]); err != nil {
					return nil, err
				}
				return policyfile.AddToken(text, args[0], entry+label)
			},
			Stored: func() { _, unshown = fmt.Fprintln(cmd.OutOrStdout(), secret) },
		})
		return errors.Join(err, unshown)
	}
	return cmd
}

func parseExpiry(text string) (time.Time, error) {
	var lifetime tool.Duration
	expires, err := time.Parse(time.RFC3339, text)
	if err != nil {
		expires, err = time.Parse(time.DateOnly, text)
	}
	// A bare 30 would be seconds, and is surely meant as days.
	if err != nil && strings.Trim(text, "0123456789. ") != "" {
		err = lifetime.UnmarshalText([]byte(text))
		expires = time.Now().Add(time.Duration(lifetime))
	}
	switch {
	case err != nil:
		return expires, errors.New("write a lifetime such as 12h or 90d, or a time such as 2030-01-31")
	case !expires.After(time.Now()):
		return expires, errors.New("that time has passed")
	}
	return expires, nil
}

func revokeToken(cmd *cobra.Command, g manage.Daemon, word string) error {
	if word == "-" {
		input, err := manage.ReadInput(cmd, word)
		if err != nil {
			return err
		}
		word = strings.TrimSpace(string(input))
	}
	return g.Apply(cmd, manage.Change{Revokes: true, Edit: func(text []byte, policy *sshauth.Policy) ([]byte, error) {
		named := slices.DeleteFunc(policy.Tokens(), func(t sshauth.Token) bool { return !t.Is(word) && !strings.EqualFold(t.ID(), word) })
		if len(named) != 1 {
			return nil, errors.New(`there is no such token: "token list" shows their ids`) // the word may be a secret
		}
		return policyfile.RemoveToken(text, named[0])
	}})
}

func listTokens(cmd *cobra.Command, g manage.Daemon) error {
	policy, err := g.Policy()
	if err != nil {
		return err
	}
	table := newTable(cmd, "ID\tUSER\tNAME\tEXPIRES")
	for _, t := range policy.Tokens() {
		expires := t.Expires.UTC().Format(time.RFC3339)
		if t.Expires.IsZero() {
			expires = "never"
		} else if t.Expired() {
			expires += " (expired)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", t.ID(), t.User, cmp.Or(t.Name, "-"), expires)
	}
	return table.Flush()
}
