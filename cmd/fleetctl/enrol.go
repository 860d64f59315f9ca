package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/fleet/admin"
	"fleetmcp/inventory"
	"fleetmcp/tools/tool"
)

// administer asks the gateway for an operation that is served over SSH only.
func administer[Request, Reply any](ctx context.Context, a *app, op admin.Op[Request, Reply], request Request) (reply Reply, err error) {
	session, err := a.connect(ctx)
	if err != nil {
		return reply, err
	}
	if session.SSH == nil {
		return reply, wrongCall("%s needs an SSH connection to the gateway, never a token: give --gateway HOST:PORT", string(op))
	}
	return op.Call(ctx, session.SSH, request)
}

func (a *app) inviteCommand() *cobra.Command {
	var (
		request        admin.InviteRequest
		ttl, dropAfter tool.Duration
	)
	cmd := &cobra.Command{
		Use: "invite NAME", GroupID: groupManage, Short: "Make a token with which a host enrols",
		Long: "Prints a token for \"fleet-node join\". It serves once, for that name; " +
			"with --reusable, for any number of hosts whose names match the pattern NAME. For admins.",
		Example: `fleetctl invite web-1 --label role=web | ssh root@web-1 fleet-node join -
fleetctl invite 'worker-*' --reusable --ttl 30d --drop-after 1h`,
		Args: exactly(1),
	}
	flags := cmd.Flags()
	labels := flags.StringSlice("label", nil, "give the host a label, as `KEY=VALUE`")
	flags.BoolVar(&request.Reusable, "reusable", false, "let many hosts enrol with it")
	flags.TextVar(&ttl, "ttl", &ttl, "the `time` for which it is valid (default 15m; reusable, 24h)")
	flags.TextVar(&dropAfter, "drop-after", &dropAfter, "remove a host of a reusable token after this `time` down (default 1h)")
	cmd.RunE = func(cmd *cobra.Command, words []string) (err error) {
		if request.Labels, err = inventory.ParseLabels(*labels); err != nil {
			return wrongCall("%v", err)
		}
		request.Name, request.TTLSeconds, request.DropAfterSeconds = words[0], wholeSeconds(ttl), wholeSeconds(dropAfter)
		invitation, err := administer(cmd.Context(), a, admin.Invite, request)
		if err != nil {
			return err
		}
		if a.format.ForPrograms() {
			return a.printer().Value(invitation, nil)
		}
		a.Err.Say(console.Dim, "Until %s, run on %s: fleet-node join TOKEN", invitation.Expires.Local().Format(time.DateTime), invitation.Name)
		_, err = fmt.Fprintln(a.Out, console.Line(invitation.Token))
		return err
	}
	return cmd
}

func wholeSeconds(d tool.Duration) int64 {
	return int64((time.Duration(d) + time.Second - 1) / time.Second)
}

func (a *app) invitesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "invites", GroupID: groupManage, Short: "List or revoke the join tokens that can still be used", Args: exactly(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := administer(cmd.Context(), a, admin.ListInvites, admin.None{})
			if err != nil {
				return err
			}
			return a.printer().Value(list, tool.Fields{
				{Name: "id"}, {Name: "name"}, {Name: "labels"}, {Name: "reusable"}, {Name: "expires_utc", Type: tool.Time}, {Name: "by"},
			})
		},
	}
	cmd.AddCommand(&cobra.Command{
		Use: "revoke ID", Short: "Revoke a join token; the hosts that used it stay", Args: exactly(1),
		RunE: func(cmd *cobra.Command, words []string) error {
			_, err := administer(cmd.Context(), a, admin.RevokeInvite, words[0])
			return err
		},
	})
	return cmd
}

func (a *app) removeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "remove HOST", GroupID: groupManage, Short: "Revoke an enrolled host at once",
		Long: "Revokes an enrolled host's key on every gateway, and ends its link. For admins. " +
			"If the host is not to be trusted, also run rotate-gossip-key.",
		Args: exactly(1), ValidArgsFunction: a.completeSelector,
		RunE: func(cmd *cobra.Command, words []string) error {
			spread, err := administer(cmd.Context(), a, admin.Remove, words[0])
			return a.showSpread(spread, err, "removed "+words[0])
		},
	}
}

func (a *app) labelCommand() *cobra.Command {
	return &cobra.Command{
		Use: "label HOST KEY=VALUE... KEY-...", GroupID: groupManage, Short: "Change an enrolled host's labels",
		Long:    "KEY=VALUE replaces the values of a label, and KEY- removes it. Grants that select on labels follow at once. For admins.",
		Example: "fleetctl label web-1 role=web role=cache canary-",
		Args:    cobra.MinimumNArgs(2), ValidArgsFunction: a.completeSelector,
		RunE: func(cmd *cobra.Command, words []string) (err error) {
			request := admin.LabelRequest{Host: words[0]}
			pairs := slices.DeleteFunc(words[1:], func(word string) bool {
				key, unset := strings.CutSuffix(word, "-")
				if unset = unset && !strings.Contains(key, "="); unset {
					request.Unset = append(request.Unset, key)
				}
				return unset
			})
			if request.Set, err = inventory.ParseLabels(pairs); err != nil {
				return wrongCall("%v", err)
			}
			spread, err := administer(cmd.Context(), a, admin.Label, request)
			return a.showSpread(spread, err, request.Host+": "+spread.Labels.String())
		},
	}
}

func (a *app) rotateCommand() *cobra.Command {
	return &cobra.Command{
		Use: "rotate-gossip-key", GroupID: groupManage, Short: "Give the fleet a new gossip key", Args: exactly(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			spread, err := administer(cmd.Context(), a, admin.RotateGossip, admin.None{})
			return a.showSpread(spread, err, "rotated the gossip key")
		},
	}
}

// showSpread fails if a gateway was missed, since the change is not in force there yet.
func (a *app) showSpread(spread admin.Spread, err error, done string) error {
	switch {
	case err != nil:
		return err
	case a.format.ForPrograms():
		err = a.printer().Value(spread, nil)
	default:
		_, err = fmt.Fprintln(a.Out, console.Line(done))
	}
	if spread.MissedHosts != "" {
		a.Err.Say(console.Yellow, "not reached, and told when they are back: %s", spread.MissedHosts)
	}
	for _, gateway := range slices.Sorted(maps.Keys(spread.MissedGateways)) {
		a.Err.Say(console.Red, "the gateway %s was missed, and catches up when it is back: %s", gateway, spread.MissedGateways[gateway])
		err = exitFailure
	}
	return err
}
