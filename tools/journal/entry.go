package journal

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

// Entry is one line of a log.
type Entry struct {
	Time         time.Time `json:"timestamp_utc,omitzero" merge:"key" alias:"time"`
	Unit         string    `json:"unit,omitzero" suffix:".service" doc:"the unit that wrote it, or that systemd wrote it about"`
	Identifier   string    `json:"identifier,omitzero" table:"wide" doc:"the name that the writer gave itself"`
	Priority     *int      `json:"priority,omitzero" doc:"0 (emerg) to 7 (debug); 3 is err"`
	PID          int       `json:"pid,omitzero" merge:"volatile" table:"wide"`
	Message      string    `json:"message" merge:"key" redact:"done"`
	MessageBytes int       `json:"message_bytes,omitzero" unit:"bytes" table:"wide" doc:"the whole size, where the message is cut"`
}

// cut shortens the message to at most n bytes, and says so.
func (e *Entry) cut(n int) {
	if len(e.Message) > n {
		e.MessageBytes = max(e.MessageBytes, len(e.Message))
		e.Message = tool.Prefix(e.Message, n)
	}
}

// hide redacts a message. A private key that a service prints becomes an entry
// for each line, apart from its BEGIN line, so a line of one is hidden by its shape.
func hide(r *redact.Redactor, message string) string {
	const pemWidth, opensshWidth = 64, 70
	notBase64 := func(c rune) bool {
		return c > unicode.MaxASCII || !unicode.IsLetter(c) && !unicode.IsDigit(c) && c != '+' && c != '/'
	}
	if (len(message) == pemWidth || len(message) == opensshWidth) && !strings.ContainsFunc(message, notBase64) &&
		strings.ToLower(message) != message && strings.ToUpper(message) != message {
		return r.Secret(message)
	}
	return r.String(message)
}

// priority is an argument: a syslog priority, by number or by name. It holds the number.
type priority string

const priorityErr = 3

func priorityNames() []string {
	return []string{"emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"}
}

func (p *priority) UnmarshalText(text []byte) error {
	name := strings.ToLower(strings.TrimSpace(string(text)))
	if short, ok := map[string]string{"emergency": "emerg", "critical": "crit", "error": "err", "warn": "warning"}[name]; ok {
		name = short
	}
	level := slices.Index(priorityNames(), name)
	if n := parseLevel([]byte(name)); n != nil {
		level = *n
	}
	if level < 0 {
		return tool.Invalid("invalid_priority", "priority is 0 to 7 or one of %s, not %.40q", strings.Join(priorityNames(), ", "), text)
	}
	*p = priority(strconv.Itoa(level))
	return nil
}

// admits reports whether a level is this one or worse.
func (p priority) admits(level *int) bool {
	return p == "" || level != nil && *level <= int(p[0]-'0')
}

func (p priority) flags() []string {
	if p == "" {
		return nil
	}
	return []string{fmt.Sprint("--priority=", p)}
}

// parseLevel reads a PRIORITY field, which a program may have set to anything.
func parseLevel(field []byte) *int {
	if len(field) != 1 || field[0] < '0' || field[0] > '7' {
		return nil
	}
	return new(int(field[0] - '0'))
}
