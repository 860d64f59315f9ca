// Package confine opens files within granted paths.
//
// A path is first resolved by name, which only proposes where it leads. The
// proposal is checked, and then opened in a way that follows no link at all. A
// link swapped in between the two steps therefore fails the call instead of
// redirecting it. From there on all work is relative to open directories.
//
// The package is empty on systems other than Linux.
package confine
