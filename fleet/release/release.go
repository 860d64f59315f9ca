// Package release names the version of the programs.
package release

import (
	"cmp"
	"runtime/debug"
)

// version is set by the Makefile, through the linker.
var version string

// Version returns the version that this program was built as.
func Version() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(version, build.Main.Version)
	}
	return version
}
