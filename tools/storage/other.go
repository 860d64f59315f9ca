//go:build !linux

package storage

import (
	"github.com/moby/sys/mountinfo"

	"fleetmcp/tools/tool"
)

func readMounts() ([]*mountinfo.Info, error) { return nil, tool.ErrNotLinux }

func statfs(string) (space, error) { return space{}, tool.ErrNotLinux }
