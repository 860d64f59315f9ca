package gateway

import (
	"os"
	"runtime/debug"
)

const (
	leastMemoryLimit = 440 << 20
	// memoryPerHost is somewhat more than a link holds once it has carried a large result.
	memoryPerHost = 220 << 10
	// heapFloor is allocated and never touched. The collector paces itself by the
	// live heap, and with a small one would run, and return pages, in every large call.
	heapFloor = 16 << 20
)

// limitMemory has the collector work harder near what a fleet of this size
// needs. Left alone, it lets garbage grow as large as all the links together.
func limitMemory(hosts int) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(max(leastMemoryLimit, int64(hosts)*memoryPerHost))
	}
}
