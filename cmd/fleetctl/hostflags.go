package main

import (
	"strings"

	"github.com/spf13/cobra"

	"fleetmcp/tools/tool"
)

// hostFlags say where a tool runs.
type hostFlags struct {
	selectors []string
	runAs     string
	merge     *bool
}

// addSelector adds -H alone.
func (h *hostFlags) addSelector(a *app, cmd *cobra.Command, remark string) {
	cmd.Flags().StringArrayVarP(&h.selectors, hostArgument, "H", nil, "a `selector`: web-1, 'web-*', 'web-[1-5]', role=web, 'all,!db-1'"+remark)
	completeFlag(cmd, hostArgument, a.completeSelector)
}

func (h *hostFlags) add(a *app, cmd *cobra.Command, d *tool.Description) {
	switch {
	case needsHosts(d):
		h.addSelector(a, cmd, " (required)")
	case d.Fleet:
		h.addSelector(a, cmd, "")
	default:
		h.addSelector(a, cmd, " (default all)")
	}
	if !d.Fleet {
		cmd.Flags().StringVar(&h.runAs, flagName(runAsArgument), "", "the `account` to run as, if your grants offer several")
		completeFlag(cmd, flagName(runAsArgument), a.completeAccount)
		h.addMerge(cmd)
	}
}

func (h *hostFlags) addMerge(cmd *cobra.Command) {
	h.merge = cmd.Flags().Bool("merge", true, "merge the hosts' answers; --merge=false shows each host's own")
}

func needsHosts(d *tool.Description) bool {
	if d.Fleet {
		f := d.Args.Find(hostArgument)
		return f != nil && f.Required
	}
	// An id already says what is meant.
	return d.Effect.Changes() && d.Args.Find("job_id") == nil
}

func (h *hostFlags) unmerged() bool { return h.merge != nil && !*h.merge }

// selector is the union of every -H, or all.
func (h *hostFlags) selector() string {
	if len(h.selectors) == 0 {
		return "all"
	}
	return strings.Join(h.selectors, ",")
}

// apply adds host and run_as to a call's arguments.
func (h *hostFlags) apply(d *tool.Description, args arguments) error {
	if len(h.selectors) == 0 && needsHosts(d) {
		return wrongCall("%s can change hosts, so say which: -H NAME, -H 'web-*', -H role=web or -H all", d.Name)
	}
	if len(h.selectors) > 0 || !d.Fleet {
		args[hostArgument] = h.selector()
	}
	if h.runAs != "" {
		args[runAsArgument] = h.runAs
	}
	return nil
}
