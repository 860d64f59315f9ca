package redact

import "strings"

// tokenPrefixes start tokens that their issuers made recognisable.
const tokenPrefixes = `eyJ ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- glrt- gldt- xoxb- xoxp- xoxa- xoxs- xapp- sk- sk_live_ sk_test_
	rk_live_ whsec_ AKIA ASIA AIza ya29. hvs. hvb. npm_ pypi-AgE dop_v1_ dckr_pat_ glsa_ hf_ SG. tskey- AGE-SECRET-KEY-1
	hooks.slack.com/services/ fmcp_`

// hashPrefixes start password hashes, as crypt(5), htpasswd, LDAP, PostgreSQL and Django write them.
const hashPrefixes = `$1$ $2a$ $2b$ $2x$ $2y$ $5$ $6$ $7$ $y$ $gy$ $apr1$ $argon2 $scrypt$ $pbkdf2 $sha1$ $P$
	{SHA} {SSHA} {SSHA256} {SSHA512} {MD5} {SMD5} SCRAM-SHA-256$ pbkdf2_sha256$ grub.pbkdf2.`

// token hides the token whose prefix is text[start:body].
func (s *scanner) token(start, body int) {
	if start < s.tokenTo || is(s.at(start-1), alnum) && s.at(start-2) != '\\' {
		return
	}
	end := s.over(body, tokenByte, reach)
	switch s.text[start:body] {
	case "eyJ": // a JSON Web Token has three parts or more; other JSON in base64 has one
		s.tokenTo = end
		if end = s.dottedEnd(start); strings.Count(s.text[start:end], ".") < 2 {
			return
		}
	case "AKIA", "ASIA":
		if end-body == 16 && all(s.text[body:end], upper|digit) {
			s.take(start, end)
		}
		s.tokenTo = end
		return
	case "SG.", "ya29.":
		end = s.dottedEnd(start)
	case "hooks.slack.com/services/":
		start, end = body, s.over(body, alnum|slash, reach)
	}
	s.tokenTo = end
	// Names have these prefixes too (sk-ecdsa-sha2-nistp256, npm_config_cache), but no long random stretch.
	for rest := s.text[body:max(body, end)]; end-body >= 20 && rest != ""; {
		n := prefixLen(rest, alnum)
		if c := classesOf(rest[:n]); n >= 20 || n >= 10 && (c&digit != 0 || c&letter == letter) {
			s.take(start, end)
			return
		}
		rest = rest[min(n+1, len(rest)):]
	}
}

// dottedEnd returns the end of the dot-separated parts at start, without a full stop.
func (s *scanner) dottedEnd(start int) int {
	return s.back(s.over(start, nameByte, reach), dot, 1)
}

// passwordHash hides the hash whose prefix is text[start:body].
func (s *scanner) passwordHash(start, body int) {
	if start < s.tokenTo {
		return
	}
	end := s.over(body, base64|nameByte|dollarComma, reach)
	if s.text[start] == 'S' { // SCRAM has colons, which end a hash in /etc/shadow
		end = s.until(body, space|quote, reach)
	}
	s.tokenTo = end
	if end = s.back(end, dollarComma, 1); end-body >= 20 {
		s.take(start, end)
	}
}

// scheme hides the credentials after the "Bearer " or "Basic " at text[start:body].
func (s *scanner) scheme(start, body int) {
	if is(s.at(start-1), alnum) {
		return
	}
	end := s.over(body, base64|nameByte, reach)
	if end-body >= 16 && looksMadeUp(s.text[body:end]) && !isPath(s.text[body:end]) {
		s.take(body, end)
	}
}

// url hides the password of the URL whose authority starts at start.
func (s *scanner) url(start int) {
	colon, at := -1, -1
	for i := start; i < start+2*maxHarmless; i++ {
		c := s.at(i)
		if is(c, space) || c == '"' || c == '<' || c == '>' || c == ':' && s.at(i+1) == '/' && s.at(i+2) == '/' {
			break
		}
		if c == '/' || c == '?' || c == '#' || c == ',' {
			// People leave these unescaped in passwords, but after a host or a port they end the authority.
			if colon < 0 || at >= 0 || s.text[start] == '[' || s.over(colon+1, digit, 5) == i || s.at(colon+1) == '$' {
				break
			}
		}
		if c == ':' && colon < 0 {
			colon = i
		} else if c == '@' {
			at = i
		}
	}
	switch {
	case at < 0 || startsWithPlaceholder(s.text[start:]):
	case colon >= 0 && colon < at:
		s.hideUser(start, colon)
		s.value(colon+1, at, certain)
	default:
		s.hideUser(start, at)
	}
}

// hideUser hides a URL's user name if it is a token.
func (s *scanner) hideUser(start, end int) {
	if user := s.text[start:end]; len(user) >= 20 && all(user, tokenByte) && looksMadeUp(user) {
		s.take(start, end)
	}
}

// pgpass hides the password of a host:port:database:user:password line with a cue at i.
func (s *scanner) pgpass(i int) {
	start := s.back(i, nameByte|slash, maxHarmless)
	if start == i && s.at(i-1) == '*' {
		start--
	}
	if start == i || !is(s.at(start-1), lineBreak) {
		return
	}
	for range 3 { // the port, the database and the user
		end := s.over(i+1, nameByte, maxName)
		if s.at(end) == '*' || s.at(end) == '@' {
			end = s.over(end+1, nameByte, maxName)
		}
		if end == i+1 || s.at(end) != ':' {
			return
		}
		i = end
	}
	end := s.until(i, lineBreak, maxHarmless)
	if password := s.text[i+1 : end]; strings.Count(password, ":") == strings.Count(password, `\:`) {
		s.value(i+1, end, certain)
	}
}
