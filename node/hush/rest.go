//go:build linux

package hush

import (
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	restAfter = time.Second
	// unmapInterval is long, since the next call pays a millisecond to map its code again.
	unmapInterval = time.Minute
)

// Rest gives memory back whenever calls have stopped for a moment. The zero value is ready.
type Rest struct {
	stirred, watching atomic.Bool

	mu       sync.Mutex // guards unmapped
	unmapped time.Time
}

// Stir notes that a call has ended.
func (r *Rest) Stir() {
	if r.stirred.Store(true); r.watching.CompareAndSwap(false, true) {
		time.AfterFunc(restAfter, r.look)
	}
}

func (r *Rest) look() {
	if r.stirred.Swap(false) {
		time.AfterFunc(restAfter, r.look)
		return
	}
	r.watching.Store(false)
	r.mu.Lock()
	defer r.mu.Unlock()
	debug.FreeOSMemory()
	if time.Since(r.unmapped) > unmapInterval {
		r.unmapped = time.Now()
		UnmapProgram()
	}
}

// UnmapProgram lets go of the program's own code and constants, most of which
// were touched only to start. They stay in the page cache, where the kernel may now reclaim them first.
func UnmapProgram() {
	self, err := procfs.Self()
	if err != nil || !untouchedByLoader() {
		return
	}
	regions, _ := self.ProcMaps()
	for _, region := range regions {
		if region.Inode != 0 && !region.Perms.Write {
			_, _, _ = unix.RawSyscall(unix.SYS_MADVISE, region.StartAddr, region.EndAddr-region.StartAddr, unix.MADV_DONTNEED)
		}
	}
}

// untouchedByLoader reports whether the program is as the Makefile builds it.
// In any other, a dynamic loader may have written to pages before it protected them.
func untouchedByLoader() bool {
	build, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"}) &&
		slices.Contains(build.Settings, debug.BuildSetting{Key: "-buildmode", Value: "exe"})
}
