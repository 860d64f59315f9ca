package remote

import (
	"fmt"
	"strings"
	"sync"
)

// Quote returns words as a script must write them for each to stay one word, and text. None may hold a NUL.
func Quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

// Format returns any text, NULs included, as one line of a format for printf. It holds no "%".
func Format(text string) string {
	return strings.NewReplacer(`\`, `\\`, "%", `\045`, "\n", `\n`, "\x00", `\000`).Replace(text)
}

// NodePlace returns a line that sets $place to where fleet-node belongs on a
// host: its node_path, or else where "fleetctl install" puts it.
func NodePlace(nodePath string) string {
	switch {
	case nodePath == "":
		return `case $(id -u) in 0) place=/usr/local/bin/fleet-node ;; *) place=$HOME/.local/bin/fleet-node ;; esac` + "\n"
	case nodePath[0] == '/':
		return "place=" + Quote(nodePath) + "\n"
	}
	return `place=$HOME/` + Quote(strings.TrimPrefix(nodePath, "~/")) + "\n"
}

const tailSize = 1 << 10

// A Tail keeps the end of what a host prints. It is safe for concurrent use.
type Tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-tailSize):]
	return len(p), nil
}

func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.TrimSpace(string(t.text))
}

// Quoted returns the text as the end of a message, or "" if there is none.
func (t *Tail) Quoted() string {
	if text := t.String(); text != "" {
		return fmt.Sprintf(", and said %q", text)
	}
	return ""
}
