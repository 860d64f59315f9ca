package files

import (
	"cmp"
	"time"

	"fleetmcp/tools/command"
	"fleetmcp/tools/redact"
	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
)

const (
	maxRevertAfter = 24 * time.Hour
	// validateTime and reloadTime bound each of those steps of a change.
	validateTime = 30 * time.Second
	reloadTime   = 100 * time.Second
)

var writeFile = tool.Define(tool.Spec[writeArgs, writeResult]{
	Name:  "write_file",
	Title: "Write a file",
	Doc: "Creates or replaces a file atomically, keeping its mode and owner, or appends to it. Returns a diff. " +
		"To change part of a file, or one with secrets, use edit_file.",
	Effect:   tool.Destroy,
	EffectOf: writeArgs.effect,
	Commands: []string{"write file PATH"},
	Limit:    tool.Paths,
	Touches: func(a writeArgs) tool.Targets {
		t := a.targets(a.Path)
		t.AnyCommand = t.AnyCommand || a.Mode.setsID()
		return t
	},
	Timeout: writeArgs.timeout,
	Run:     write,
})

var editFile = tool.Define(tool.Spec[editArgs, writeResult]{
	Name:  "edit_file",
	Title: "Edit a file",
	Doc: "Replaces the one match of old, or a range of lines, with new, atomically. Returns a diff. " +
		"All other bytes stay, hidden secrets included. To create a file, use write_file.",
	Effect:   tool.Destroy,
	EffectOf: editArgs.effect,
	Commands: []string{"patch file PATH"},
	Limit:    tool.Paths,
	Touches:  func(a editArgs) tool.Targets { return a.targets(a.Path) },
	Timeout:  editArgs.timeout,
	Run:      edit,
})

type writeArgs struct {
	Path    tool.Path  `json:"path"`
	Content string     `json:"content" audit:"digest"`
	Append  bool       `json:"append,omitzero"`
	Mode    modeChange `json:"mode,omitzero" doc:"0644 for a new file"`
	Parents bool       `json:"parents,omitzero" doc:"make missing folders"`
	Safeguards
}

// Validate keeps a placeholder from taking the place of its secret.
func (a writeArgs) Validate() error {
	if redact.HasPlaceholder(a.Content) {
		return tool.Invalid("invalid_content", "content holds a redaction placeholder, which would be stored in place of the secret: use edit_file, which leaves secrets alone")
	}
	return a.check()
}

type editArgs struct {
	Path      tool.Path `json:"path"`
	Old       *string   `json:"old,omitzero" audit:"digest" doc:"exact text"`
	New       string    `json:"new" audit:"digest" doc:"empty deletes"`
	StartLine int64     `json:"start_line,omitzero" min:"1"`
	EndLine   int64     `json:"end_line,omitzero" min:"1" doc:"included; default start_line"`
	Safeguards
}

// Validate wants one way of saying what is replaced.
func (a editArgs) Validate() error {
	switch {
	case (a.Old != nil) == (a.StartLine > 0), a.Old != nil && a.EndLine > 0:
		return tool.Invalid("invalid_arguments", "say what new replaces in one way: old, or start_line and end_line")
	case a.Old != nil && *a.Old == "":
		return tool.Invalid("invalid_old", "old is empty: to add text, replace a line with itself and the addition, or use write_file with append")
	}
	return cmp.Or(checkLineOrder(a.StartLine, a.EndLine), a.check())
}

// Safeguards are the arguments that write_file and edit_file share.
type Safeguards struct {
	IfMatch     tool.Checksum  `json:"if_match,omitzero" doc:"sha256 that the file must have"`
	DryRun      bool           `json:"dry_run,omitzero"`
	Validator   []string       `json:"validate,omitzero" doc:"argv run after the write; failure restores the file"`
	ReloadUnit  manager.Name   `json:"reload_unit,omitzero" doc:"then reloaded; failure restores too"`
	RevertAfter *tool.Duration `json:"revert_after,omitzero" doc:"undo after this long (2m) unless confirm_change is called"`
}

func (s Safeguards) check() error {
	if s.RevertAfter != nil && (s.grace() < time.Second || s.grace() > maxRevertAfter) {
		return tool.Invalid("invalid_revert_after", "revert_after must be from 1s to 24h")
	}
	if s.Validator != nil {
		return command.CheckArgv("validate", s.Validator)
	}
	return nil
}

// grace is how long a change waits for confirmation, or 0 if it needs none.
func (s Safeguards) grace() time.Duration {
	return time.Duration(*cmp.Or(s.RevertAfter, new(tool.Duration)))
}

// mayUndo reports whether the old file may have to be put back.
func (s Safeguards) mayUndo() bool {
	return s.Validator != nil || s.ReloadUnit != "" || s.RevertAfter != nil
}

func (s Safeguards) effect() tool.Effect {
	if s.DryRun {
		return tool.Read
	}
	return tool.Destroy
}

func (s Safeguards) targets(path tool.Path) (t tool.Targets) {
	if s.Validator != nil {
		t = command.Targets(s.Validator)
	}
	if s.ReloadUnit != "" {
		t.Units = s.ReloadUnit.Targets().Units
	}
	t.Paths = []tool.Path{path}
	return t
}

func (s Safeguards) timeout() time.Duration {
	if s.mayUndo() {
		return tool.DefaultTimeout + validateTime + 2*reloadTime // the second reload follows a restore
	}
	return tool.DefaultTimeout
}

type writeResult struct {
	Path     tool.Path `json:"path"`
	RealPath tool.Path `json:"real_path,omitzero" doc:"where links lead, if elsewhere"`
	Changed  bool      `json:"changed" doc:"false if the file was already so; then nothing is validated or reloaded"`
	Created  bool      `json:"created,omitzero"`
	DryRun   bool      `json:"dry_run,omitzero" doc:"nothing was done; the rest says what would be"`
	Size     int64     `json:"size" unit:"bytes"`
	Mode     string    `json:"mode" redact:"done" doc:"octal"`
	SHA256   string    `json:"sha256,omitzero" redact:"done" doc:"of the new file"`

	Validated bool      `json:"validated,omitzero"`
	Reloaded  string    `json:"reloaded,omitzero" doc:"the unit"`
	ChangeID  changeID  `json:"change_id,omitzero" redact:"done" doc:"for confirm_change; the same on every host of the call"`
	RevertAt  time.Time `json:"revert_at_utc,omitzero" merge:"volatile"`

	Notes []string `json:"notes,omitempty" redact:"done"`
	Diff  string   `json:"diff,omitzero" merge:"text" redact:"done" doc:"unified, of the redacted text"`
}
