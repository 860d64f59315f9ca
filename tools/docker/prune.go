package docker

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"fleetmcp/tools/tool"
)

var pruneDocker = tool.Define(tool.Spec[pruneArgs, PruneResult]{
	Name:  "prune_docker",
	Title: "Remove unused Docker objects",
	Doc: "Removes stopped containers, untagged images, anonymous volumes, networks or build cache that nothing uses. " +
		"Named volumes and tagged images always stay. dry_run lists what would go.",
	Effect: tool.Destroy,
	EffectOf: func(a pruneArgs) tool.Effect {
		if a.DryRun {
			return tool.Read
		}
		return tool.Destroy
	},
	Idempotent: true,
	Commands:   []string{"prune docker KIND"},
	Limit:      tool.Prune,
	CheckLimit: checkPruneLimit,
	Touches:    func(a pruneArgs) tool.Targets { return tool.Targets{Prune: []string{a.Kind}} },
	Timeout:    func(pruneArgs) time.Duration { return 10 * time.Minute },
	Run:        connected(session.prune),
})

type pruneArgs struct {
	Kind     string `json:"kind" enum:"containers,images,volumes,networks,build-cache"`
	DryRun   bool   `json:"dry_run,omitzero"`
	Unmarked bool   `json:"unmarked,omitzero" doc:"also remove the volumes that a run without this lists as unmarked"`
}

// checkPruneLimit refuses an entry of a grant's prune that matches no kind.
func checkPruneLimit(entry string) error {
	kinds := strings.Split(reflect.TypeFor[pruneArgs]().Field(0).Tag.Get("enum"), ",")
	if !slices.ContainsFunc(kinds, func(kind string) bool { return tool.Glob(entry, kind) }) {
		return fmt.Errorf("prune: there is no kind %q%s", entry, tool.Suggest(entry, kinds))
	}
	return nil
}

// PruneResult is the result of prune_docker.
type PruneResult struct {
	Kind     string   `json:"kind"`
	DryRun   bool     `json:"dry_run"`
	Count    int      `json:"count" merge:"sum"`
	Removed  []Unused `json:"removed" doc:"in a dry run, what would be"`
	Kept     []Unused `json:"kept,omitempty" doc:"what was to go, but could not"`
	Unmarked []Unused `json:"unmarked,omitempty" doc:"unused volumes that may be anonymous, which stay"`
	Note     string   `json:"note,omitzero"`
}

// Failed reports whether anything that was to go is still there.
func (r PruneResult) Failed() bool { return len(r.Kept) > 0 }

// Unused is an object that nothing uses.
type Unused struct {
	Name      string `json:"name"`
	SizeBytes *int64 `json:"size_bytes,omitzero" unit:"bytes" doc:"an image's includes layers that others share"`
	Error     string `json:"error,omitzero"`

	unmarked bool
	remove   func(context.Context) error
}

// prune removes objects one by one, so that a real run does just what a dry run
// lists. The engine's own prune requests have no dry run, and before API 1.42
// the one for volumes deletes named volumes too.
func (s session) prune(ctx context.Context, a pruneArgs) (PruneResult, error) {
	unused, err := map[string]func(context.Context) ([]Unused, error){
		kindContainers: s.unusedContainers, kindImages: s.unusedImages, kindVolumes: s.unusedVolumes,
		kindNetworks: s.unusedNetworks, kindBuildCache: s.unusedCache,
	}[a.Kind](ctx)
	if err != nil {
		return PruneResult{}, err
	}
	result := PruneResult{Kind: a.Kind, DryRun: a.DryRun}
	for i, u := range unused {
		if u.unmarked && !a.Unmarked {
			result.Unmarked = append(result.Unmarked, u)
			result.Note = "an engine before API 1.42 does not mark the anonymous volumes that it makes, so those in unmarked may have been named by someone: " +
				"if none of them was, prune again with unmarked"
			continue
		}
		if !a.DryRun {
			s.call.Progress(tool.Progress{Done: float64(i), Total: float64(len(unused)), Message: "removing " + u.Name})
			if err := u.remove(ctx); err != nil {
				u.Error = err.Error()
				result.Kept = append(result.Kept, u)
				continue
			}
		}
		result.Removed = append(result.Removed, u)
	}
	for _, list := range [][]Unused{result.Removed, result.Unmarked} {
		slices.SortFunc(list, func(a, b Unused) int { return cmp.Compare(a.Name, b.Name) })
	}
	result.Count = len(result.Removed)
	return result, nil
}

// A layer is an image or a record of the build cache, which others build on.
type layer struct {
	Unused
	id      string
	parents []string
	needed  bool
}

// unneeded returns the layers that no needed one builds on, children before their parents.
func unneeded(layers []layer) (unused []Unused) {
	byID, children := make(map[string]*layer), make(map[string]int)
	for i := range layers {
		byID[layers[i].id] = &layers[i]
		for _, parent := range layers[i].parents {
			children[parent]++
		}
	}
	var free []*layer
	for i := range layers {
		if children[layers[i].id] == 0 {
			free = append(free, &layers[i])
		}
	}
	for i := 0; i < len(free); i++ {
		if free[i].needed {
			continue
		}
		unused = append(unused, free[i].Unused)
		for _, parent := range free[i].parents {
			if children[parent]--; children[parent] == 0 && byID[parent] != nil {
				free = append(free, byID[parent])
			}
		}
	}
	return unused
}
