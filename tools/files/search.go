package files

import (
	"strings"

	"fleetmcp/tools/patterns"
	"fleetmcp/tools/tool"
)

var searchFiles = tool.Define(tool.Spec[searchArgs, searchResult]{
	Name:  "search_files",
	Title: "Search in files",
	Doc: "Finds lines in a file or a tree, like grep -rn. Binary files, and links inside the tree, are passed over. " +
		"To find files by name, use list_files.",
	Effect:   tool.Read,
	Commands: []string{"search files PATH GREP"},
	Limit:    tool.Paths,
	Touches:  func(a searchArgs) tool.Targets { return touching(a.Path) },
	Timeout:  treeTimeout[searchArgs],
	Run:      search,
})

type searchArgs struct {
	Path    tool.Path `json:"path"`
	Grep    tool.Grep `json:"grep" doc:"literal, /regex/ or /regex/i"`
	Name    nameGlob  `json:"name,omitzero" doc:"glob"`
	Context int64     `json:"context,omitzero" min:"0" max:"20" doc:"lines around each match"`
	Limit   int       `json:"limit,omitzero" default:"200" min:"1" max:"1000"`
	GroupBy string    `json:"group_by,omitzero" enum:"pattern" doc:"count all matches by template"`
}

// Validate refuses a search that could never match.
func (a searchArgs) Validate() error {
	if a.Grep.IsZero() || strings.Contains(a.Grep.String(), "\n") {
		return tool.Invalid("invalid_grep", "grep must be text within one line; /^/ matches every line")
	}
	if a.GroupBy != "" && a.Context > 0 {
		return tool.Invalid("invalid_context", "patterns have no context lines: leave out context or group_by")
	}
	return nil
}

type searchResult struct {
	Matches   []match            `json:"matches" merge:"rows"`
	Patterns  []patterns.Pattern `json:"patterns,omitzero" redact:"done" doc:"with group_by, in place of matches"`
	Total     *int               `json:"total,omitzero" merge:"sum" doc:"lines that match; absent if the search stopped early"`
	Returned  int                `json:"returned" merge:"sum"`
	Truncated bool               `json:"truncated" doc:"whether there is more"`
	Searched  int64              `json:"files_searched" merge:"sum"`
	Binary    int64              `json:"binary_files,omitzero" merge:"sum" doc:"passed over; compressed logs are among them"`
	Links     int64              `json:"links_not_followed,omitzero" merge:"sum"`
	Gaps
}

type match struct {
	Path   tool.Path `json:"path" merge:"key"`
	Line   int64     `json:"line" merge:"volatile"`
	Text   string    `json:"text" merge:"key" redact:"done" doc:"a very long line is cut around the match, and marked …"`
	Before []string  `json:"before,omitzero" redact:"done"`
	After  []string  `json:"after,omitzero" redact:"done"`
}
