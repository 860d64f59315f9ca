//go:build !linux

package rawio

import "io"

// Over returns d as it is, since only Linux keeps its system calls' numbers.
func Over(d Descriptor) io.ReadWriter { return d }
