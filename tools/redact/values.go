package redact

import "strings"

// A field is a suspicious name in a text.
type field struct {
	name       string
	start, end int
	suspicion  suspicion
	leads      bool // it is the first word of its line
	commented  bool // and that line is a comment
}

// named examines the name around the cue at i, and hides its value.
func (s *scanner) named(i int) {
	if i < s.nameTo {
		return
	}
	f := field{start: s.back(i, nameByte, maxName), end: s.over(i, nameByte, maxName)}
	s.nameTo = f.end
	f.name = s.text[f.start:f.end]
	if f.suspicion = classify(f.name); f.suspicion == none {
		return
	}
	f.leads, f.commented = s.leads(f.start)

	after := f.end + s.quoteLen(f.end)
	quoted := after > f.end
	if quoted && s.at(after) == ']' { // config["password"] = ...
		after++
	}
	sep := s.over(after, blank, maxName)
	switch c, next := s.at(sep), s.at(sep+1); {
	case c == '=' && next == '=', c == ':' && next == ':':
	case c == '=' && next == '>' && sep > f.end, c == ':' && next == '=':
		s.quotedAt(s.over(sep+2, blank, maxName), f.suspicion)
	case c == '=':
		s.assigned(f, sep)
	case c == ':' && s.at(f.start-1) != '/':
		s.mapped(f, sep, quoted)
	case c == '>' && s.at(f.start-1) == '<':
		if n := strings.IndexByte(s.text[sep:s.until(sep, lineBreak, maxHarmless)], '<'); n > 0 && s.at(sep+n+1) == '/' {
			s.value(sep+1, sep+n, f.suspicion)
		}
	case s.pairedValue(f, sep):
	case c == ',' && quoted && (f.name[0] == '-' || hasSuffixFold(s.text[:max(f.start-1, 0)], "define(")):
		s.quotedAt(s.over(sep+1, blank, maxName), f.suspicion)
	case c == 0 && f.name[0] == '-' && !quoted: // /proc/PID/cmdline
		s.directive(f, sep+1)
	case sep > after && !quoted && !is(c, lineBreak):
		s.directive(f, sep)
	}
}

// leads reports whether only indentation, a list or comment mark, a quote or
// "export" precede start on its line.
func (s *scanner) leads(start int) (leads, commented bool) {
	i := s.back(s.back(start, quote, 1), blank, maxName)
	if strings.HasSuffix(s.text[:i], "export") {
		i -= len("export")
	}
	for range maxName {
		switch c := s.at(i - 1); {
		case is(c, lineBreak) || s.text[:i] == "\ufeff":
			return true, commented
		case c == '#' || c == ';':
			commented = true
		case !is(c, blank) && c != '-' && c != '+':
			return false, false
		}
		i--
	}
	return false, false
}

// value hides text[start:end] if it is a secret.
func (s *scanner) value(start, end int, level suspicion) {
	if start >= end {
		return
	}
	// The opening marker of a key stays, so that its body is still known for one.
	value := s.text[start:end]
	marker := len(value) < keyLine && strings.HasPrefix(value, "-----BEGIN ") && strings.HasSuffix(value, "-----")
	if !marker && isSecret(level, value) {
		s.take(start, end)
	}
}

// quoteLen is the length of the quote at i: 2 for one escaped inside a string, 0 for none.
func (s *scanner) quoteLen(i int) int {
	switch {
	case is(s.at(i), quote):
		return 1
	case s.at(i) == '\\' && is(s.at(i+1), quote):
		return 2
	}
	return 0
}

// quotedAt hides the inside of the quoted string at i, and reports whether there is one.
func (s *scanner) quotedAt(i int, level suspicion) bool {
	n := s.quoteLen(i)
	if n == 0 {
		return false
	}
	mark, start := s.text[i:i+n], i+n
	if n == 1 && s.at(i+1) == mark[0] && s.at(i+2) == mark[0] { // as in TOML and Python
		mark, start = s.text[i:i+3], i+3
	}
	end := start
	for ; end < i+reach && !is(s.at(end), lineBreak) && !strings.HasPrefix(s.text[end:], mark); end++ {
		if startsWithPlaceholder(s.text[end:]) {
			return true
		}
		if s.text[end] == '\\' && !is(s.at(end+1), lineBreak) || mark == "'" && strings.HasPrefix(s.text[end+1:], "''") && s.at(end+3) != '\n' {
			end++
			if s.text[end] == '\'' && s.text[end-1] != '\\' { // '' stands for a quote in SQL and YAML
				end++
			}
		}
	}
	if mark != "`" {
		s.value(s.afterScheme(start, end), end, level)
	}
	return true
}

// assigned handles NAME=value, where sep is the position of the sign.
func (s *scanner) assigned(f field, sep int) {
	start := sep + 1
	if sep > f.end || f.leads {
		start = s.over(start, blank, maxName)
	}
	if start > sep+1 && sep == f.end && s.startsField(start) { // PASSWORD= OTHER=1
		return
	}
	var enclosing byte // as in Environment="PASSWORD=two words"
	if c := s.at(f.start - 1); is(c, quote) && s.quoteLen(f.end) == 0 {
		enclosing = c
	}
	if s.at(start) == enclosing || s.quotedAt(start, f.suspicion) {
		return
	}
	toLineEnd := f.leads && !f.commented && f.name[0] != '-' || enclosing != 0
	end := s.bareEnd(start, toLineEnd, enclosing)
	if sep > f.end && !f.leads && isProse(s.text[start:end]) {
		return
	}
	s.value(start, end, f.suspicion)
}

// mapped handles "name: value", where sep is the position of the colon.
func (s *scanner) mapped(f field, sep int, quoted bool) {
	start := s.over(sep+1, blank, maxName)
	header := hasSuffixFold(f.name, "authorization") || hasSuffixFold(f.name, "cookie")
	var enclosing byte // as in curl -H 'X-Api-Key: value'
	if c := s.at(f.start - 1); is(c, quote) && !quoted {
		enclosing = c
	}
	switch c := s.at(start); {
	case c == enclosing, s.quotedAt(start, f.suspicion), c == '{' || c == '[':
		return
	case f.name == "passwd" && !quoted: // the program's messages, and nsswitch.conf
		f.suspicion = possible
	case (c == '|' || c == '>') && f.leads && is(s.at(s.over(start+1, joiner|plusEqual|digit|blank, 8)), lineBreak):
		s.indentedBlock(f, start)
		return
	case start == sep+1 && !quoted && !header && enclosing == 0: // also an ARN, an image or a line of /etc/group
		if !f.leads || strings.Contains(s.text[start:s.until(start, space, maxHarmless)], ":") {
			return
		}
		f.suspicion = possible
	}
	if header {
		if secret := s.afterScheme(start, len(s.text)); secret > start {
			s.value(secret, s.bareEnd(secret, false, enclosing), certain)
			return
		}
		if hasSuffixFold(f.name, "cookie") && s.startsField(start) {
			s.nameTo = s.until(start, lineBreak|quote, reach)
			s.take(start, s.nameTo)
			return
		}
	}
	setting := f.leads && !f.commented && !quoted
	end := s.bareEnd(start, setting, enclosing)
	if setting || quoted || f.leads && is(s.at(end), lineBreak) || !isProse(s.text[start:end]) {
		s.value(start, end, f.suspicion)
	}
}

// directive handles a name and a value with only blanks between them, which is
// also what a sentence looks like.
func (s *scanner) directive(f field, start int) {
	option := f.name[0] == '-'
	if option && !takesSecret(f.name) || s.at(f.start-1) == '/' {
		return
	}
	rest, _ := lastWord(f.name)
	ordinary := rest == "" && all(f.name, letter) && isEnglish(f.name)
	if s.quoteLen(start) > 0 {
		// Messages quote the names of secrets and the tokens of parsers, but end in no semicolon.
		rest := s.text[start:s.until(start, lineBreak, maxHarmless)]
		if !ordinary || f.leads && strings.Contains(rest, `";`) || hasSuffixFold(f.name, "password") {
			s.quotedAt(start, f.suspicion)
		}
		return
	}
	end := s.bareEnd(start, false, 0)
	value := s.text[start:end]
	next := s.over(end, blank, maxName)
	alone := f.leads && (is(s.at(next), lineBreak) || s.at(next) == ';' || s.at(next) == '#')
	switch {
	case option && s.at(start) != '-' && !all(value, upper|joiner), // not the PASSWORD of a usage message
		alone && !isProse(value),
		alone && !f.commented && !ordinary && !strings.EqualFold(f.name, "authorization"),
		f.name == "password" && s.followsLogin(f.start):
		s.value(start, end, f.suspicion)
	}
}

func isEnglish(name string) bool {
	var buf [16]byte
	switch string(folded(buf[:], name)) {
	case "password", "passwd", "passphrase", "pass", "secret", "secrets", "token", "auth", "cookie", "credential", "credentials":
		return true
	}
	return false
}

// followsLogin reports whether the words before i are those of a .netrc entry.
func (s *scanner) followsLogin(i int) bool {
	user := s.back(i, space, maxName)
	for limit := user - maxName; user > limit && !is(s.at(user-1), space); {
		user--
	}
	end := s.back(user, blank, maxName)
	switch start := s.back(end, letter, maxName); s.text[start:end] {
	case "login", "user", "machine":
		leads, _ := s.leads(start)
		return leads || strings.Contains(s.text[max(0, start-maxName):start], "machine ") || strings.HasSuffix(s.text[:start], "default ")
	}
	return false
}

// pairedValue handles a name and a value that are themselves fields, as in
// {"name": "DB_PASSWORD", "value": "x"} and its YAML and XML forms.
func (s *scanner) pairedValue(f field, i int) bool {
	if s.at(i) == ',' {
		i++
	}
	if s.at(i) == '\r' {
		i++
	}
	if s.at(i) == '\n' {
		i++
	}
	i = s.over(s.over(min(i, len(s.text)), blank, maxName), quote, 1)
	if !hasPrefixFold(s.text[i:], "value") || f.leads {
		return false
	}
	i = s.over(i+len("value"), quote, 1)
	if s.at(i) != ':' && s.at(i) != '=' {
		return false
	}
	if start := s.over(i+1, blank, maxName); !s.quotedAt(start, f.suspicion) {
		s.value(start, s.bareEnd(start, true, 0), f.suspicion)
	}
	return true
}

// bareEnd returns the end of the unquoted value at start. The value ends with
// its word or, if toLineEnd, with its line; in both cases before a comment,
// another field, or the enclosing quote.
func (s *scanner) bareEnd(start int, toLineEnd bool, enclosing byte) int {
	i, opened := start, false
	for ; i < start+reach; i++ {
		c, next := s.at(i), s.at(i+1)
		if is(c, alnum) {
			continue
		}
		if c == '[' && startsWithPlaceholder(s.text[i:]) {
			return i + PlaceholderLen // enough to tell that the value was redacted before
		}
		if is(c, lineBreak) || c == enclosing || c == '\\' && (next == enclosing || is(next, lineBreak)) {
			break
		}
		if is(c, blank) && (!toLineEnd || next == '#' || next == '-' || s.startsField(i+1)) {
			break
		}
		if (c == '&' || c == ';' || c == ',') && (s.startsField(i+1) || c != '&' && (!toLineEnd && is(next, space|quote) || is(next, lineBreak))) {
			break
		}
		if opened = opened || c == '(' || c == '[' || c == '{'; !toLineEnd && !opened && s.closes(i) {
			break
		}
	}
	return max(start, s.back(min(i, len(s.text)), blank, reach))
}

// closes reports whether the byte at i ends a string or a bracket that began before the value.
func (s *scanner) closes(i int) bool {
	if s.at(i) == '\\' {
		return s.at(i+1) == '"' || s.at(i+1) == 'n'
	}
	return strings.IndexByte(`"')]}`, s.at(i)) >= 0 && !is(s.at(i+1), alnum)
}

// startsField reports whether NAME= and a value start at i.
func (s *scanner) startsField(i int) bool {
	end := s.over(i, nameByte, 32)
	return end > i && s.at(end) == '=' && !is(s.at(end+1), lineBreak) && s.at(end+1) != '='
}

// afterScheme skips the "Bearer " that starts text[start:end], or its like.
func (s *scanner) afterScheme(start, end int) int {
	for _, scheme := range [...]string{"bearer ", "basic ", "token ", "negotiate ", "apikey "} {
		if hasPrefixFold(s.text[start:end], scheme) {
			return start + len(scheme)
		}
	}
	return start
}
