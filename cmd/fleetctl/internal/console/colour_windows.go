package console

import (
	"os"

	"golang.org/x/sys/windows"
)

// enableColour asks the Windows console to interpret escape sequences.
func enableColour(file *os.File) bool {
	var mode uint32
	handle := windows.Handle(file.Fd())
	return windows.GetConsoleMode(handle, &mode) == nil &&
		windows.SetConsoleMode(handle, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) == nil
}
