package manager

import (
	"time"

	"golang.org/x/sys/unix"
)

// MonotonicOrigin returns the wall-clock time at which the monotonic clock read
// zero, or the boot clock, which also counts the time that the machine sleeps.
func MonotonicOrigin(countSleep bool) (time.Time, error) {
	clock := int32(unix.CLOCK_MONOTONIC)
	if countSleep {
		clock = unix.CLOCK_BOOTTIME
	}
	var elapsed unix.Timespec
	err := unix.ClockGettime(clock, &elapsed)
	return time.Now().Add(-time.Duration(elapsed.Nano())).UTC(), err
}
