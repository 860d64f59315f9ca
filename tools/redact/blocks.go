package redact

import "strings"

// keyLine is the least base64 that marks a line as part of a key, whatever is around it.
const keyLine = 40

// privateKey hides the body of the PEM, OpenPGP or PuTTY key whose opening
// marker has the cue text[i:end]. The markers stay, to say what was there.
func (s *scanner) privateKey(i, end int) {
	if i < s.blockTo {
		return
	}
	limit := min(i+reach, len(s.text))
	if s.text[i+1] == 'R' {
		if strings.HasPrefix(s.text[end:], " BLOCK") {
			end += len(" BLOCK")
		}
		if !strings.HasPrefix(s.text[end:], "-----") || !strings.Contains(s.text[s.back(i, upper|digit|blank, 32):i], "BEGIN ") {
			return
		}
		end += len("-----")
	}
	if end >= limit {
		return
	}

	// In JSON and in environments the whole key is on the marker's line.
	first, next, closed := s.keyText(end, limit)
	if longestBase64(first) >= keyLine || strings.HasPrefix(first, `\n`) && longestBase64(first) > 4 {
		s.hide(end, s.until(end, quote, len(first)))
	}
	for inKey := false; !closed && next < limit; {
		start := next
		var line string
		line, next, closed = s.keyText(start, limit)
		// A last line that is short and has a prefix is known only by the marker after it.
		if !continuesKey(line) {
			if _, _, last := s.keyText(next, limit); closed || !inKey || !last {
				next = start
				break
			}
		}
		if body := strings.TrimSpace(line); !isKeyHeader(body) {
			start += strings.Index(line, body)
			s.hide(start, start+len(body))
			inKey = longestBase64(body) >= keyLine
		}
	}
	s.blockTo = next
}

// keyText is like line, but stops at a marker such as -----END and says so.
func (s *scanner) keyText(start, limit int) (text string, next int, marker bool) {
	for i := start; i < limit && s.text[i] != '\n'; i++ {
		if s.text[i] == '-' && strings.HasPrefix(s.text[i:], "-----") && is(s.at(i+len("-----")), upper) {
			return s.text[start:i], i, true
		}
	}
	text, next = s.line(start, limit)
	return text, next, false
}

// continuesKey reports whether line could be inside a private key, perhaps
// behind a prefix that a log or a diff gave it.
func continuesKey(line string) bool {
	line = strings.TrimSpace(line)
	return all(line, base64) || isKeyHeader(line) || longestBase64(line) >= keyLine
}

func isKeyHeader(line string) bool {
	for _, header := range [...]string{"Proc-Type: ", "DEK-Info: ", "Version: ", "Comment: "} {
		if strings.Contains(line, header) {
			return true
		}
	}
	return len(line) == 1 && !is(line[0], alnum) // a blank line of a diff or a comment
}

func longestBase64(s string) int {
	longest := 0
	for len(s) > longest {
		n := prefixLen(s, base64)
		longest, s = max(longest, n), s[min(n+1, len(s)):]
	}
	return longest
}

// indentedBlock hides the lines of the YAML block scalar that f opens at i.
func (s *scanner) indentedBlock(f field, i int) {
	if f.suspicion != certain || f.commented || i < s.blockTo {
		return
	}
	depth := f.start - s.back(f.start, blank|joiner|quote, maxName)
	limit := min(i+reach, len(s.text))
	for _, start := s.line(i, limit); start < limit; {
		line, next := s.line(start, limit)
		indent := indentation(line)
		if indent <= depth && indent < len(line) {
			break
		}
		if !strings.HasPrefix(line[indent:], "-----") {
			s.hide(start+indent, start+len(line))
		}
		start, s.blockTo = next, next
	}
}
