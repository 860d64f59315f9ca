package redact

import "strings"

// programs start the names of those that take a secret after a one-letter option.
const programs = "mysql mariadb mongo sshpass curl redis-cli valkey-cli ldap ipmitool docker podman"

// A commandLine follows the words of a command, to tell which are secrets.
type commandLine struct {
	program  string // the latest word that was one of programs
	previous string
}

// next takes the next word, and reports whether it is a secret from start on.
func (c *commandLine) next(word string) (start int, secret bool) {
	previous := c.previous
	c.previous = word
	if word == "" {
		return 0, false
	}
	option, attached := secretOption(c.program)
	switch {
	case c.program == "curl" && (previous == "-u" || previous == "--user" || previous == "-U" || previous == "--proxy-user"),
		c.program == "curl" && (strings.HasPrefix(word, "-u") || strings.HasPrefix(word, "--user=")):
		if start = strings.IndexByte(word, ':') + 1; start == 0 {
			return 0, false
		}
	case option != "" && len(word) > len(option) && strings.HasPrefix(word, option):
		if host, _, ok := strings.Cut(word[len(option):], ":"); ok && all(host, digit|dot) {
			return 0, false // docker run --name mysql -p3306:3306
		}
		start = len(option)
	case option != "" && previous == option && !attached:
	case word[0] == '-':
		name, _, ok := strings.Cut(word, "=")
		return len(name) + 1, ok && isSecret(classify(name), word[len(name)+1:])
	case takesSecret(previous):
		return 0, isSecret(classify(previous), word)
	default:
		c.notice(previous, word)
		return 0, false
	}
	if c.program == "sshpass" { // what follows is another command, whose -p is a port
		c.program = ""
	}
	return start, isSecret(certain, word[start:])
}

// notice records word if it names a program with a secret option.
func (c *commandLine) notice(previous, word string) {
	name := word[strings.LastIndexByte(word, '/')+1:]
	if name == "login" && (strings.HasSuffix(previous, "docker") || strings.HasSuffix(previous, "podman")) {
		c.program = "docker login"
	} else if option, _ := secretOption(name); (option != "" || name == "curl") && !strings.HasPrefix(previous, "--") {
		c.program = name
	}
}

// secretOption returns the option of program that carries its password, and
// whether the password counts only when joined to it.
func secretOption(program string) (option string, attached bool) {
	switch program {
	case "mysql", "mysqldump", "mysqladmin", "mysqlcheck", "mysqlimport", "mariadb", "mariadb-dump", "mariadb-admin":
		return "-p", true
	case "sshpass", "mongosh", "mongodump", "mongorestore", "docker login":
		return "-p", false
	case "redis-cli", "valkey-cli":
		return "-a", false
	case "ldapsearch", "ldapadd", "ldapmodify", "ldapdelete", "ldapwhoami":
		return "-w", false
	case "ipmitool":
		return "-P", false
	}
	return "", false
}

// takesSecret reports whether the word after option is a secret.
func takesSecret(option string) bool {
	name := strings.TrimLeft(option, "-")
	if len(name) == len(option) || !all(name, nameByte) {
		return false
	}
	for _, verb := range [...]string{"no-", "ask-", "skip-", "use-", "show-", "prompt-"} {
		if strings.HasPrefix(name, verb) {
			return false
		}
	}
	return classify(name) != none
}

// command follows the words of a command in text, from the program at i to the end of the command.
func (s *scanner) command(i int) {
	if i < s.commandTo || is(s.at(i-1), nameByte) {
		return
	}
	var line commandLine
	for words, limit := 0, min(i+reach, len(s.text)); i < limit; words++ {
		start, end := i, s.until(i, space|quote, limit-i)
		if is(s.at(end), quote) && (end == i || s.at(i) == '-') { // 'secret', or -p'secret'
			mark := s.text[end : end+1]
			inside, _, _ := strings.Cut(s.text[end+1:s.until(end, lineBreak, maxHarmless)], mark)
			end = min(end+len(inside)+1, len(s.text))
			if is(s.text[start], quote) {
				start++
			}
		}
		word := s.text[start:end]
		if word == "|" || word == "&&" || word == "||" || word == ";" {
			break
		}
		if at, secret := line.next(word); secret && !strings.HasPrefix(word, "--") && !takesSecret(line.previous) {
			s.hide(s.over(start+at, quote, 1), end)
		}
		i = s.over(s.over(end, quote, 1), blank, maxName)
		if s.at(i) == 0 { // /proc/PID/cmdline
			i++
		}
		s.commandTo = i
		if is(s.at(i), lineBreak) || words > 0 && line.program == "" || strings.HasSuffix(word, ";") {
			break
		}
	}
}
