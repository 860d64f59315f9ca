package machine

import (
	"time"

	"golang.org/x/sys/unix"
)

// SinceBoot returns the time since the kernel started, the clock by which it dates processes.
func SinceBoot() (time.Duration, error) {
	var now unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return time.Duration(now.Nano()), err
}

// clockSynchronized uses timedatectl's rule: a time service keeps the kernel's
// estimate of its error below the 16 s at which it stops growing.
func clockSynchronized() *bool {
	var clock unix.Timex // no mode is set, so nothing is changed
	if _, err := unix.Adjtimex(&clock); err != nil {
		return nil
	}
	return new(time.Duration(clock.Maxerror)*time.Microsecond < 16*time.Second)
}
