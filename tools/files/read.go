package files

import (
	"time"

	"fleetmcp/tools/tool"
)

var readFile = tool.Define(tool.Spec[readArgs, readResult]{
	Name:  "read_file",
	Title: "Read a file",
	Doc: "Reads a text file: whole, by lines, from its end, or by bytes. A binary file gives its facts only. " +
		"To find text in a large file, use search_files.",
	Brief:    true,
	Effect:   tool.Read,
	Commands: []string{"get file PATH"},
	Limit:    tool.Paths,
	Touches:  func(a readArgs) tool.Targets { return touching(a.Path) },
	Run:      read,
})

type readArgs struct {
	Path      tool.Path `json:"path"`
	StartLine int64     `json:"start_line,omitzero" min:"1"`
	EndLine   int64     `json:"end_line,omitzero" min:"1" doc:"included"`
	Tail      int64     `json:"tail,omitzero" min:"1" doc:"the last N lines"`
	Offset    *int64    `json:"offset,omitzero" min:"0" doc:"first byte"`
	Length    int64     `json:"length,omitzero" min:"1" doc:"bytes"`
}

func (a readArgs) byLines() bool { return a.StartLine > 0 || a.EndLine > 0 }
func (a readArgs) byBytes() bool { return a.Offset != nil || a.Length > 0 }
func (a readArgs) whole() bool   { return !a.byLines() && !a.byBytes() && a.Tail == 0 }

// Validate allows one kind of range.
func (a readArgs) Validate() error {
	if a.byLines() && a.byBytes() || a.Tail > 0 && (a.byLines() || a.byBytes()) {
		return tool.Invalid("invalid_range", "give one kind of range: start_line and end_line, or tail, or offset and length")
	}
	return checkLineOrder(a.StartLine, a.EndLine)
}

func checkLineOrder(start, end int64) error {
	if end > 0 && end < start {
		return tool.Invalid("invalid_range", "end_line %d is before start_line %d", end, start)
	}
	return nil
}

type readResult struct {
	Path       tool.Path `json:"path"`
	RealPath   tool.Path `json:"real_path,omitzero" doc:"where links lead, if elsewhere"`
	Size       int64     `json:"size" unit:"bytes"`
	Mode       string    `json:"mode" redact:"done" doc:"octal"`
	Owner      string    `json:"owner" redact:"done"`
	Group      string    `json:"group" redact:"done"`
	Modified   time.Time `json:"modified_utc" merge:"volatile"`
	MIMEType   string    `json:"mime_type" redact:"done"`
	SHA256     string    `json:"sha256,omitzero" redact:"done" doc:"of the stored bytes, when they were read whole; if_match takes it"`
	Binary     bool      `json:"binary,omitzero" doc:"the start of the file has a NUL byte, so there is no content"`
	StartLine  int64     `json:"start_line,omitzero" doc:"the first line shown, in a read by lines"`
	EndLine    int64     `json:"end_line,omitzero" doc:"the last line shown, in a read by lines"`
	Offset     int64     `json:"offset,omitzero" doc:"the first byte shown"`
	NextOffset int64     `json:"next_offset,omitzero" doc:"the first byte not shown, if more follows"`
	Truncated  bool      `json:"truncated,omitzero" doc:"less is shown than was asked for"`
	Omitted    int64     `json:"omitted_bytes,omitzero" unit:"bytes" doc:"left out between the start and the end of a large file"`
	Note       string    `json:"note,omitzero" redact:"done"`
	Content    *string   `json:"content,omitzero" merge:"text" redact:"done"`
}
