// Package console is fleetctl's view of the terminal: its size and colours, the
// questions put to the person at it, and the escaping that keeps text from
// hosts from being taken as commands by it.
package console

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/term"
)

// A Stream is stdout or stderr. The zero value of each setting suits a pipe.
type Stream struct {
	io.Writer
	Terminal bool
	Colour   bool
	Width    int // 0 when lines may have any length
}

// A Console is the two output streams.
type Console struct{ Out, Err *Stream }

// Open describes the process's own streams.
func Open() *Console { return &Console{Out: open(os.Stdout), Err: open(os.Stderr)} }

func open(file *os.File) *Stream {
	s := &Stream{Writer: file, Terminal: term.IsTerminal(int(file.Fd()))}
	if !s.Terminal {
		return s
	}
	s.Colour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && enableColour(file)
	if s.Width, _ = strconv.Atoi(os.Getenv("COLUMNS")); s.Width <= 0 {
		s.Width, _, _ = term.GetSize(int(file.Fd()))
	}
	return s
}

// A Style is a parameter of the terminal's "select graphic rendition" sequence.
type Style string

// The styles. They use the terminal's own palette, so they suit light and dark themes.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Dim    Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
	Cyan   Style = "36"
)

// Paint styles text that is already safe, if the stream has colour.
func (s *Stream) Paint(style Style, text string) string {
	if !s.Colour || style == Plain || text == "" {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

// Text returns a host's text for this stream: escaped on a terminal, else exact.
func (s *Stream) Text(text string) string {
	if s.Terminal {
		return Escape(text)
	}
	return text
}

// Say writes a message, which may quote a host, as lines of its own.
func (s *Stream) Say(style Style, format string, args ...any) {
	fmt.Fprintln(s, s.Paint(style, Escape(fmt.Sprintf(format, args...))))
}

// Confirm asks a yes-or-no question. Anything but yes is no.
func (c *Console) Confirm(ctx context.Context, question string) bool {
	answer, err := c.ask(ctx, Escape(question)+" [y/N] ", func(keyboard *os.File) ([]byte, error) {
		return bufio.NewReader(keyboard).ReadBytes('\n')
	})
	word := strings.ToLower(strings.TrimSpace(string(answer)))
	return err == nil && (word == "y" || word == "yes")
}

// Secret asks for a line without showing it.
func (c *Console) Secret(ctx context.Context, prompt string) ([]byte, error) {
	return c.ask(ctx, prompt, func(keyboard *os.File) ([]byte, error) {
		defer fmt.Fprintln(c.Err)
		return term.ReadPassword(int(keyboard.Fd()))
	})
}

// ask reads from the terminal itself, since stdin may be carrying a file.
func (c *Console) ask(ctx context.Context, prompt string, read func(*os.File) ([]byte, error)) ([]byte, error) {
	if !c.Err.Terminal {
		return nil, errors.New("there is no terminal to ask on")
	}
	device := "/dev/tty"
	if runtime.GOOS == "windows" {
		device = "CONIN$"
	}
	keyboard, err := os.OpenFile(device, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	modes, err := term.GetState(int(keyboard.Fd()))
	if err != nil {
		return nil, errors.Join(err, keyboard.Close())
	}
	fmt.Fprint(c.Err, prompt)
	var answer []byte
	answered := make(chan error, 1)
	go func() {
		var err error
		answer, err = read(keyboard)
		answered <- err
	}()
	select {
	case err := <-answered:
		return answer, errors.Join(err, keyboard.Close())
	case <-ctx.Done():
		// The read cannot be stopped, but the process is ending: leave the terminal echoing.
		fmt.Fprintln(c.Err)
		return nil, errors.Join(context.Cause(ctx), term.Restore(int(keyboard.Fd()), modes))
	}
}
