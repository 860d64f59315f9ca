package files

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/aymanbagabas/go-udiff"

	"fleetmcp/tools/redact"
)

const (
	// maxCompared bounds the changed part of each side, and so time and memory.
	maxCompared = 512 << 10
	maxDiff     = 64 << 10
)

// hunkStart matches the two first lines in a hunk's header.
var hunkStart = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[-+]\d+`) })

// diff compares what a read shows before and after. Where it cannot show all, the note says why.
func diff(r *redact.Redactor, name string, before, after []byte) (text, note string) {
	if isBinary(before) || isBinary(after) {
		return "", "there is no diff of a binary file"
	}
	before, after, skipped := changedPart(r.Bytes(before), r.Bytes(after))
	if max(len(before), len(after)) > maxCompared {
		return "", "too much changed to show a diff"
	}
	if strings.ContainsAny(name, "\r\n") {
		name = strconv.Quote(name)
	}
	var out strings.Builder
	for line := range strings.Lines(udiff.Unified(name, name, string(before), string(after))) {
		if strings.HasPrefix(line, "@@") {
			line = hunkStart().ReplaceAllStringFunc(line, func(start string) string {
				n, _ := strconv.Atoi(start[1:])
				return fmt.Sprint(start[:1], n+skipped)
			})
		}
		if out.Len()+len(line) > maxDiff {
			return out.String(), "only the start of the diff is shown"
		}
		out.WriteString(line)
	}
	return out.String(), ""
}

// changedPart drops the equal lines at both ends, but for a diff's context, and
// says how many it dropped from the start.
func changedPart(before, after []byte) (_, _ []byte, skipped int) {
	shorter := min(len(before), len(after))
	head, tail := 0, 0
	for head < shorter && before[head] == after[head] {
		head++
	}
	head = startOfLine(before, head)
	for head+tail < shorter && before[len(before)-1-tail] == after[len(after)-1-tail] {
		tail++
	}
	end := endOfLine(before, len(before)-tail)
	for range udiff.DefaultContextLines {
		head, end = startOfLine(before, max(0, head-1)), endOfLine(before, end)
	}
	return before[head:end], after[head : end+len(after)-len(before)], lineNumber(before, head) - 1
}

func startOfLine(text []byte, at int) int { return bytes.LastIndexByte(text[:at], '\n') + 1 }

func lineNumber(text []byte, at int) int { return bytes.Count(text[:at], []byte{'\n'}) + 1 }
