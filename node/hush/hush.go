//go:build linux

// Package hush keeps an agent light: its runtime wakes seldom, and it holds
// little memory between calls.
package hush

import "os"

// SlowMonitor lets the naps of the runtime's monitor thread last a millisecond
// and not 20 µs, for a process whose system calls may block, and so cannot use
// package rawio. It takes root, and changes nothing but speed.
func SlowMonitor() {
	tasks, err := os.Open("/proc/self/task")
	if err != nil {
		return
	}
	defer tasks.Close()
	// They are listed by age, and the monitor is the first thread that the runtime starts.
	if threads, _ := tasks.Readdirnames(2); len(threads) == 2 {
		_ = os.WriteFile("/proc/"+threads[1]+"/timerslack_ns", []byte("1000000"), 0)
	}
}
