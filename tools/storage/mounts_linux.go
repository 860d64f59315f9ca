package storage

import (
	"os"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

func readMounts() ([]*mountinfo.Info, error) {
	table, err := os.Open("/proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	defer table.Close()
	return mountinfo.GetMountsFromReader(table, nil)
}

func statfs(path string) (space, error) {
	var s unix.Statfs_t
	err := unix.Statfs(path, &s)
	for err == unix.EINTR { // network filesystems heed the runtime's own signals
		err = unix.Statfs(path, &s)
	}
	block := uint64(s.Frsize)
	return space{size: s.Blocks * block, free: s.Bfree * block, available: s.Bavail * block, inodes: s.Files, freeInodes: s.Ffree}, err
}
