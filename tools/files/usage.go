package files

import (
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"fleetmcp/tools/tool"
)

var getDiskUsage = tool.Define(tool.Spec[usageArgs, usageResult]{
	Name:     "get_disk_usage",
	Title:    "Measure disk usage",
	Doc:      "Shows what takes the space under a path, largest first, like du. For free space, use list_filesystems.",
	Effect:   tool.Read,
	Commands: []string{"get disk-usage PATH"},
	Limit:    tool.Paths,
	Touches:  func(a usageArgs) tool.Targets { return touching(a.Path) },
	Timeout:  treeTimeout[usageArgs],
	Sort:     "-size",
	Run:      usage,
})

type usageArgs struct {
	Path          tool.Path `json:"path"`
	Depth         int       `json:"depth,omitzero" default:"1" min:"0" doc:"levels shown; all are counted"`
	Exclude       []string  `json:"exclude,omitzero" doc:"globs of names or absolute paths"`
	OneFileSystem bool      `json:"one_file_system,omitzero"`
	ApparentSize  bool      `json:"apparent_size,omitzero" doc:"lengths, not blocks"`
	tool.ListArgs
}

// Validate checks the globs.
func (a usageArgs) Validate() error {
	const maxGlobs = 100
	if len(a.Exclude) > maxGlobs {
		return tool.Invalid("invalid_exclude", "exclude has more than %d globs", maxGlobs)
	}
	for _, pattern := range a.Exclude {
		if err := checkGlob(pattern); err != nil {
			return tool.Invalid("invalid_exclude", "exclude %.80q: %v", pattern, err)
		}
	}
	return nil
}

// excludes matches as du does: an absolute glob against the path, any other against its end.
func (a usageArgs) excludes(name string, path func() string) bool {
	for _, pattern := range a.Exclude {
		subject := name
		if pattern = strings.TrimSuffix(pattern, "/"); strings.HasPrefix(pattern, "/") {
			subject = path()
		} else if strings.Contains(pattern, "/") {
			pattern, subject = "/**/"+strings.TrimPrefix(pattern, "./"), path()
		}
		if doublestar.MatchUnvalidated(pattern, subject) {
			return true
		}
	}
	return false
}

type usageResult struct {
	Path    tool.Path  `json:"path"`
	Size    int64      `json:"size" unit:"bytes" merge:"volatile" doc:"of all that could be seen under path"`
	Inodes  int64      `json:"inodes" merge:"volatile" doc:"files and folders counted"`
	Entries []usageRow `json:"entries" merge:"rows"`
	tool.Page
	Gaps
	Note string `json:"note,omitzero"`
}

type usageRow struct {
	Path   tool.Path `json:"path" merge:"key"`
	Type   string    `json:"type" enum:"file,directory,symlink,pipe,socket,device" redact:"done"`
	Size   int64     `json:"size" unit:"bytes" merge:"volatile"`
	Inodes int64     `json:"inodes" merge:"volatile"`
}
