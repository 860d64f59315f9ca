package storage

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// visibleMounts leaves out the mounts that a later one covers, at the same
// place or above it: asking for their space would give that of the other.
func visibleMounts() ([]*mountinfo.Info, error) {
	mounts, err := readMounts()
	return uncovered(mounts), err
}

func uncovered(mounts []*mountinfo.Info) []*mountinfo.Info {
	type place struct {
		parent int
		path   string
	}
	byID, at := map[int]*mountinfo.Info{}, map[place]*mountinfo.Info{}
	for _, m := range mounts {
		byID[m.ID] = m
		if m.Parent != m.ID {
			at[place{m.Parent, m.Mountpoint}] = m
		}
	}
	// A mount can be reached unless it, or one that it sits in, has a sibling above it.
	reachable := func(m *mountinfo.Info) bool {
		for steps := 0; m != nil && m.Parent != m.ID && steps < len(mounts); m, steps = byID[m.Parent], steps+1 {
			for dir := m.Mountpoint; dir != filepath.Dir(dir); {
				if dir = filepath.Dir(dir); dir != "/" && at[place{m.Parent, dir}] != nil {
					return false
				}
			}
		}
		return true
	}
	return slices.DeleteFunc(mounts, func(m *mountinfo.Info) bool { return at[place{m.ID, m.Mountpoint}] != nil || !reachable(m) })
}

// holding returns the mount that holds path. It follows links only once the
// mount that the path seems to be on has answered, since that too can hang.
func holding(ctx context.Context, mounts []*mountinfo.Info, path string) ([]*mountinfo.Info, error) {
	deepest := func(path string) (found []*mountinfo.Info) {
		for _, m := range mounts {
			inside := m.Mountpoint == "/" || strings.HasPrefix(path+"/", m.Mountpoint+"/")
			if inside && (found == nil || len(m.Mountpoint) >= len(found[0].Mountpoint)) {
				found = []*mountinfo.Info{m}
			}
		}
		return found
	}
	seeming := deepest(path)
	if f := measure(ctx, statfs, seeming, true); len(f) > 0 && f[0].Stuck {
		return seeming, nil
	}
	resolved, err := links.start(path, func() (string, error) { return filepath.EvalSymlinks(path) }).wait(ctx)
	if err != nil {
		return nil, fmt.Errorf("following %s: %w", path, err)
	}
	return deepest(resolved), nil
}
