package testhost

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// A netns is a network namespace without a name. Only its descriptor holds it,
// so it cannot outlive the test process.
type netns struct{ *os.File }

func newNetns() (ns netns, err error) {
	err = onThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("creating a network namespace: %w", err)
		}
		ns.File, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	return ns, err
}

// path names the namespace for other processes.
func (ns netns) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.Fd()) }

// do runs f in the namespace. Sockets and processes that f creates stay there.
func (ns netns) do(f func() error) error {
	return onThread(func() error {
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("entering a network namespace: %w", err)
		}
		return f()
	})
}

// ip runs commands of ip(8) in the namespace.
func (ns netns) ip(commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	return ns.do(func() error { _, err := output(cmd); return err })
}

// onThread runs f on a thread that no other goroutine uses afterwards.
func onThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked: the thread ends with the goroutine
		if unix.Gettid() == os.Getpid() {
			// The main thread cannot end, and /proc/self shows its namespaces.
			defer runtime.UnlockOSThread()
			done <- onThread(f)
			return
		}
		done <- f()
	}()
	return <-done
}
