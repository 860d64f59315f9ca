// Package editor runs the user's text editor.
package editor

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
)

// Run opens a file in $VISUAL, else $EDITOR, and waits for it.
func Run(file string) error {
	editor := cmp.Or(os.Getenv("VISUAL"), os.Getenv("EDITOR"))
	argv := []string{"/bin/sh", "-c", cmp.Or(editor, "vi") + ` "$1"`, "editor", file}
	if runtime.GOOS == "windows" {
		argv = slices.Concat([]string{"cmd", "/C"}, strings.Fields(cmp.Or(editor, "notepad")), []string{file})
	}
	cmd := exec.Command(argv[0], argv[1:]...) //nolint:noctx // killing an editor would lose what is typed in it
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("the editor failed (%w), so nothing is stored", err)
	}
	return nil
}
