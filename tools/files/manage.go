package files

import (
	"slices"
	"strings"
	"time"

	"fleetmcp/tools/tool"
)

var manageFile = tool.Define(tool.Spec[manageArgs, manageResult]{
	Name:  "manage_file",
	Title: "Chmod, chown, mkdir, move, copy or delete",
	Doc: "Changes a file or folder itself; for its content use write_file or edit_file. Deleting cannot be undone. " +
		"In a tree it follows no link and enters no other mount.",
	Effect: tool.Destroy,
	Commands: []string{
		"chmod file PATH MODE action=chmod", "chown file PATH OWNER action=chown", "create directory PATH action=mkdir",
		"move file PATH TO action=move", "copy file PATH TO action=copy", "delete file PATH action=delete",
	},
	Limit: tool.Paths,
	Touches: func(a manageArgs) tool.Targets {
		t := touching(a.Path)
		if a.To != "" {
			t = touching(a.Path, a.To)
		}
		t.AnyCommand = a.Mode.setsID()
		return t
	},
	Timeout: func(manageArgs) time.Duration { return 10 * time.Minute },
	Run:     manage,
})

type manageArgs struct {
	Path      tool.Path  `json:"path"`
	Action    string     `json:"action" enum:"chmod,chown,mkdir,move,copy,delete"`
	Mode      modeChange `json:"mode,omitzero" doc:"0640 or u+x"`
	Owner     string     `json:"owner,omitzero" doc:"user, user:group or :group"`
	To        tool.Path  `json:"to,omitzero" doc:"the full new path"`
	Overwrite bool       `json:"overwrite,omitzero" doc:"replace a file at to"`
	Recursive bool       `json:"recursive,omitzero" doc:"whole tree; for mkdir, parents"`
}

// Validate wants what the action needs, and nothing that it would ignore.
func (a manageArgs) Validate() error {
	takes := map[string]struct{ needed, optional string }{
		"chmod": {"mode", "recursive"}, "chown": {"owner", "recursive"}, "mkdir": {"", "mode owner recursive"},
		"move": {"to", "overwrite recursive"}, "copy": {"to", "overwrite recursive"}, "delete": {"", "recursive"},
	}[a.Action]
	for _, arg := range []struct {
		name  string
		given bool
	}{{"mode", a.Mode != ""}, {"owner", a.Owner != ""}, {"to", a.To != ""}, {"overwrite", a.Overwrite}} {
		if arg.name == takes.needed && !arg.given {
			return tool.Invalid("missing_argument", "%s needs the argument %s", a.Action, arg.name)
		}
		if arg.given && arg.name != takes.needed && !slices.Contains(strings.Fields(takes.optional), arg.name) {
			return tool.Invalid("invalid_"+arg.name, "%s does not take %s", a.Action, arg.name)
		}
	}
	if user, group, hasGroup := strings.Cut(a.Owner, ":"); hasGroup && group == "" || strings.HasPrefix(user, "-") || strings.HasPrefix(group, "-") {
		return tool.Invalid("invalid_owner", "owner is user, user:group or :group, by name or number, not %.60q", a.Owner)
	}
	return nil
}

type manageResult struct {
	Action  string    `json:"action" redact:"done"`
	Path    tool.Path `json:"path"`
	To      tool.Path `json:"to,omitzero"`
	Changed int       `json:"changed" doc:"entries changed, made or removed; a folder that is renamed counts once"`
	Mode    string    `json:"mode,omitzero" redact:"done" doc:"afterwards, in octal"`
	Owner   string    `json:"owner,omitzero" redact:"done"`
	Group   string    `json:"group,omitzero" redact:"done"`
}
