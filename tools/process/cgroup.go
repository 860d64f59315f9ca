package process

import (
	"strings"
)

// A placement is the systemd unit and the container that hold a process; either may be empty.
type placement struct{ unit, containerID string }

// parseCgroup reads /proc/PID/cgroup, of either cgroup version. The outermost
// unit and container count, since whatever runs inside them names the rest.
func parseCgroup(text string) (p placement) {
	for line := range strings.Lines(text) {
		_, line, _ = strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		controllers, path, _ := strings.Cut(line, ":")
		if p.unit == "" && (controllers == "" || controllers == "name=systemd") {
			p.unit = unitIn(path)
		}
		if p.containerID == "" {
			p.containerID = containerIn(path)
		}
	}
	return p
}

func unitIn(path string) string {
	for part := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		switch part[strings.LastIndexByte(part, '.')+1:] {
		case part:
			return ""
		case "slice":
		case "service", "scope", "socket", "mount", "swap":
			return strings.TrimPrefix(part, "_") // systemd's escape for names like cpu.service
		default:
			return ""
		}
	}
	return ""
}

// containerIn finds the ID in /docker/ID, docker-ID.scope and their kin from other engines.
func containerIn(path string) string {
	for part := range strings.SplitSeq(path, "/") {
		id := strings.TrimSuffix(part[strings.LastIndexAny(part, "-:")+1:], ".scope")
		if len(id) == 64 && strings.Trim(id, "0123456789abcdef") == "" {
			return id
		}
	}
	return ""
}
