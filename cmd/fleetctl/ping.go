package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/fleet/merge"
	"fleetmcp/tools/tool"
)

type pingReport struct {
	Counts   merge.Counts  `json:"counts"`
	Answered string        `json:"answered,omitzero"`
	Errors   []merge.Error `json:"errors,omitzero"`
	Seconds  float64       `json:"round_trip_sec"`
}

func (a *app) pingCommand() *cobra.Command {
	var hosts hostFlags
	cmd := &cobra.Command{
		Use: "ping [SELECTOR]", GroupID: groupLook, Short: "Check that hosts answer",
		Long: "Sends each host a real call, get_system for its host name, " +
			"so an answer shows that the link, your grants and the worker all work.",
		Args: atMost(1), ValidArgsFunction: a.completeSelector,
		RunE: func(cmd *cobra.Command, words []string) error {
			hosts.selectors = append(hosts.selectors, words...)
			if _, err := a.connect(cmd.Context()); err != nil {
				return err
			}
			start := time.Now()
			reply, err := a.callNamed(cmd.Context(), "get_system", arguments{hostArgument: hosts.selector(), "sections": []string{"hostname"}})
			if err != nil {
				return a.failure(err)
			}
			return a.showPing(hosts.selector(), reply, time.Since(start))
		},
	}
	hosts.addSelector(a, cmd, " (default all)")
	return cmd
}

func (a *app) showPing(selector string, reply *answer, took time.Duration) error {
	all := reply.fleet
	if all == nil {
		all = &merge.Answer{Counts: merge.Counts{Selected: 1, OK: 1}, Groups: []merge.Group{{Hosts: selector}}}
	}
	var answered []string
	for _, g := range all.Groups {
		answered = append(answered, g.Hosts)
	}
	report := pingReport{all.Counts, strings.Join(answered, ","), all.Errors, took.Seconds()}
	p := a.printer()
	var err error
	if a.format.ForPrograms() {
		err = p.Value(report, nil)
	} else if report.Answered != "" {
		_, err = fmt.Fprintf(a.Out, "%s: %s, %d of %d in %s\n", a.Out.Paint(console.Cyan, console.Line(report.Answered)),
			a.Out.Paint(console.Green, string(tool.StatusOK)), all.Counts.OK, all.Counts.Selected, took.Round(100*time.Microsecond))
	}
	p.Failures(all)
	if reply.failed {
		return errors.Join(err, exitFailure)
	}
	return err
}
