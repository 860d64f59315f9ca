package files

import (
	"errors"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"fleetmcp/tools/tool"
)

var listFiles = tool.Define(tool.Spec[listArgs, listResult]{
	Name:  "list_files",
	Title: "List or find files",
	Doc: "Lists a directory like ls -l, or with depth a tree like find. Filter by size and age with where: size>100M,modified<-7d. " +
		"For what fills a disk, use get_disk_usage.",
	Effect:   tool.Read,
	Commands: []string{"get files PATH"},
	Limit:    tool.Paths,
	Touches:  func(a listArgs) tool.Targets { return touching(a.Path) },
	Timeout:  treeTimeout[listArgs],
	Sort:     "path",
	Run:      list,
})

type listArgs struct {
	Path   tool.Path `json:"path"`
	Depth  int       `json:"depth,omitzero" default:"1" min:"1" doc:"levels"`
	Name   nameGlob  `json:"name,omitzero" doc:"glob"`
	Type   string    `json:"type,omitzero" enum:"file,directory,symlink,pipe,socket,device"`
	Hidden bool      `json:"hidden,omitzero" doc:"include dot files"`
	tool.ListArgs
}

type listResult struct {
	Files []fileRow `json:"files" merge:"rows"`
	tool.Page
	Hidden int64 `json:"hidden,omitzero" merge:"sum" doc:"dot files and folders passed over; hidden shows them"`
	Gaps
}

// Where an account may list a folder but not enter it, only path and type are known.
type fileRow struct {
	Path     tool.Path `json:"path" merge:"key"`
	Type     string    `json:"type" enum:"file,directory,symlink,pipe,socket,device" redact:"done"`
	Size     *int64    `json:"size,omitzero" unit:"bytes"`
	Mode     string    `json:"mode,omitzero" redact:"done" doc:"octal"`
	Owner    string    `json:"owner,omitzero" redact:"done"`
	Group    string    `json:"group,omitzero" redact:"done"`
	Modified time.Time `json:"modified_utc,omitzero" alias:"modified" merge:"volatile"`
	Target   tool.Path `json:"target,omitzero" doc:"the text of a link"`
}

// Gaps says what a walk of a tree did not cover.
type Gaps struct {
	Denied     int       `json:"denied,omitzero" merge:"sum" doc:"entries that the policy keeps out of sight"`
	Skipped    int       `json:"skipped,omitzero" merge:"sum" doc:"entries that could not be read, or are mounts of /proc or /sys"`
	Examples   []skipped `json:"skipped_examples,omitzero" doc:"the first of those by name"`
	Incomplete bool      `json:"incomplete,omitzero" doc:"time ran out before the whole tree was seen"`
}

type skipped struct {
	Path   tool.Path `json:"path"`
	Reason string    `json:"reason"`
}

// treeTimeout keeps a walk within the minute that many clients wait.
func treeTimeout[A any](A) time.Duration { return 50 * time.Second }

// A nameGlob matches the last part of a path. The zero value matches every name.
type nameGlob string

// UnmarshalText refuses a pattern that could never match.
func (g *nameGlob) UnmarshalText(text []byte) error {
	if strings.Contains(string(text), "/") {
		return errors.New("a name has no slash in it: put the folder in path")
	}
	*g = nameGlob(text)
	return checkGlob(string(text))
}

func checkGlob(pattern string) error {
	const maxGlob, maxChoices = 1024, 8 // each {a,b} multiplies the work of a match
	if len(pattern) > maxGlob || strings.Count(pattern, "{") > maxChoices || !doublestar.ValidatePattern(pattern) {
		return errors.New(`not a usable glob: write it like *.log or *.{conf,ini}, and a literal bracket as \[`)
	}
	return nil
}

func (g nameGlob) matches(name string) bool {
	return g == "" || string(g) == name || doublestar.MatchUnvalidated(string(g), name)
}
