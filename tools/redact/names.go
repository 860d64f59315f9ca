package redact

import "strings"

// A suspicion is how strongly a name says that its value is a secret.
type suspicion uint8

const (
	none     suspicion = iota
	possible           // DB_PASSWORD_PROD, STRIPE_KEY: hidden if the value looks made up
	certain            // DB_PASSWORD: hidden unless the value is plainly no secret
)

const (
	maxName     = 128
	maxHarmless = 256 // a longer value under a suspicious name is hidden unexamined
)

// classify judges a name by its words, above all by the last one.
func classify(name string) suspicion {
	if len(name) > maxName {
		return none
	}
	rest, last := lastWord(name)
	if describes(last) {
		return none
	}
	if s := classifyWord(rest, last); s != none {
		return s
	}
	if strings.EqualFold(last, "key") && len(rest) > 1 && classesOf(name)&lower == 0 && !isPublicKey(rest) {
		return possible
	}
	for rest != "" {
		if rest, last = lastWord(rest); classifyWord(rest, last) == certain {
			return possible
		}
	}
	return none
}

// lastWord splits snake_case, kebab-case, dotted and camelCase names. Digits
// and punctuation after the word are dropped.
func lastWord(name string) (rest, word string) {
	end := len(name)
	for end > 0 && !is(name[end-1], letter) {
		end--
	}
	start := end
	for start > 0 && is(name[start-1], lower) {
		start--
	}
	if start == end {
		for start > 0 && is(name[start-1], upper) {
			start--
		}
	} else if start > 0 && is(name[start-1], upper) {
		start--
	}
	return name[:start], name[start:end]
}

// classifyWord judges word, which follows rest in a name.
func classifyWord(rest, word string) suspicion {
	var wordBuf, beforeBuf [32]byte
	_, before := lastWord(rest)
	previous := folded(beforeBuf[:], before)
	switch string(folded(wordBuf[:], word)) {
	case "pass":
		switch string(previous) {
		case "proxy", "fastcgi", "uwsgi", "scgi", "grpc", "memcached", "first", "second", "by":
			return none
		case "":
			if word == "PASS" { // as test runners print it
				return possible
			}
		}
		return certain
	case "key":
		switch string(previous) {
		case "api", "secret", "private", "access", "account", "auth", "encryption", "signing", "master", "license", "app",
			"shared", "preshared", "gossip", "hmac", "jwt", "client":
			return certain
		}
	case "token":
		switch string(previous) {
		case "page", "next", "continuation", "unexpected":
			return none
		}
		return certain
	case "pwd":
		if word != "PWD" || rest != "" {
			return certain
		}
	case "auth", "credential", "credentials", "secrets", "accesskey": // the last is also an HTML attribute
		return possible
	case "cookie":
		if word == "Cookie" && (rest == "" || rest == "Set-") {
			return certain
		}
		return possible
	case "nopasswd", "chpasswd", "gpasswd", "kpasswd", "htpasswd":
	case "psk", "authorization", "requirepass", "masterauth", "sshpass", "dbpass", "storepass", "keypass", "rootpw", "bindpw",
		"apikey", "secretkey", "privatekey", "authkey", "passcode":
		return certain
	default:
		for _, suffix := range [...]string{"password", "passwd", "passphrase", "secret", "token"} {
			if hasSuffixFold(word, suffix) {
				return certain
			}
		}
	}
	return none
}

// describes reports whether a name that ends in word holds a fact about a
// secret, such as where it is kept, and not the secret.
func describes(word string) bool {
	var buf [16]byte
	switch string(folded(buf[:], word)) {
	case "file", "files", "path", "dir", "directory", "id", "ids", "uid", "uuid", "name", "names", "ref", "arn", "url", "uri", "endpoint",
		"type", "method", "algorithm", "encryption", "format", "version", "command", "cmd", "env", "user", "username", "host",
		"ttl", "timeout", "expiry", "expires", "at", "length", "fingerprint", "checksum", "sha":
		return true
	}
	return false
}

// isPublicKey reports whether a name of the form REST_KEY is known to hold no secret.
func isPublicKey(rest string) bool {
	switch _, word := lastWord(rest); word {
	case "PUBLIC", "PUB", "PUBLISHABLE", "GPG", "HOST", "SSH", "CACHE", "ROUTING", "PARTITION", "SORT", "PRIMARY":
		return true
	}
	return false
}

// isSecret judges a value by the suspicion of its name.
func isSecret(s suspicion, value string) bool {
	switch {
	case s == none || value == "":
		return false
	case len(value) > maxHarmless:
		return true
	case isSetting(value) || isReference(value) || isPath(value):
		return false
	}
	return s == certain || looksMadeUp(value)
}

// isSetting recognises switches and the usual ways to write "no value".
func isSetting(value string) bool {
	var buf [24]byte
	switch string(folded(buf[:], value)) {
	case "yes", "no", "true", "false", "on", "off", "0", "1", "null", "nil", "none", "undefined", "enabled", "disabled",
		"required", "optional", "prompt", "ask", "include", "same-origin", "string", "str", "redacted", "[redacted]", "[filtered]", "{}", "[]":
		return true
	}
	return strings.Trim(value, `*xX!~-.{[(|>\ `) == ""
}

// isReference recognises variables, templates and code that stand for a secret kept elsewhere.
func isReference(value string) bool {
	first, last := value[0], value[len(value)-1]
	for _, prefix := range [...]string{"${", "$(", "{{", "%(", "%{", "<%", "!vault", "!secret ", "os.environ", "process.env.", "var.", "self."} {
		if strings.HasPrefix(value, prefix) {
			return true
		}
	}
	switch first {
	case '$': // $DB_PASSWORD or $dir/key.pem, but not $ecr3tPw
		name, _, _ := strings.Cut(value[1:], "/")
		return all(name, upper|digit|joiner) || all(name, lower|joiner)
	case '<':
		return last == '>'
	case '%':
		return last == '%' || len(value) == 2
	}
	n := prefixLen(value, letter|joiner|dot)
	return n > 2 && n < len(value) && (value[n] == '(' && last == ')' || value[n] == '[' && last == ']')
}

// isPath tells a file's name from base64 that happens to start with a slash.
func isPath(value string) bool {
	if strings.HasSuffix(value, ".pem") || strings.HasSuffix(value, ".key") {
		return true
	}
	value = strings.TrimPrefix(value, "file:")
	if rest := strings.TrimLeft(value, ".~"); !strings.HasPrefix(rest, "/") || !all(rest, nameByte|slash) {
		return false
	}
	c := classesOf(value)
	return c&dot != 0 || c&(upper|digit) != upper|digit
}

// looksMadeUp reports whether value is one word with a stretch that mixes
// letters and digits, or is long and of mixed case.
func looksMadeUp(value string) bool {
	if classesOf(value)&blank != 0 || strings.Contains(value, "://") {
		return false
	}
	for value != "" {
		n := prefixLen(value, alnum)
		c := classesOf(value[:n])
		if n >= 7 && c&letter != 0 && c&digit != 0 || n >= 32 && c&letter == letter {
			return true
		}
		value = value[min(n+1, len(value)):]
	}
	return false
}

// isProse reports whether value could be a word of a sentence, or a number.
func isProse(value string) bool {
	value = strings.Trim(value, ".,:;!?()")
	return value == "" || all(value[1:], lower|joiner|quote) || all(value, upper|joiner) || len(value) < 4
}
