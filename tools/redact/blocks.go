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
	first, next := s.line(end, s.keyEnd(end, limit))
	if longestBase64(first) >= keyLine {
		s.hide(end, end+len(strings.TrimRight(first[:s.until(end, quote, len(first))-end], " ")))
	}
	for limit = s.keyEnd(end, limit); next < limit; {
		start := next
		var line string
		line, next = s.line(start, limit)
		// A key's short last line is known by the closing marker after it.
		last := strings.HasPrefix(s.text[limit:], "-----END") && strings.Count(s.text[start:limit], "\n") == 1
		if !continuesKey(line) && !last {
			break
		}
		if body := strings.TrimSpace(line); !isKeyHeader(body) && (next < limit || s.at(limit-1) == '\n' || longestBase64(body) >= keyLine || all(body, base64)) {
			start += strings.Index(line, body)
			s.hide(start, start+len(body))
		}
	}
	s.blockTo = next
}

// keyEnd returns the position of the next armour line in text[i:limit], or limit.
func (s *scanner) keyEnd(i, limit int) int {
	for {
		n := strings.Index(s.text[i:limit], "-----")
		if n < 0 {
			return limit
		}
		if i += n; is(s.at(i+len("-----")), upper) {
			return i
		}
		i++
	}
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
