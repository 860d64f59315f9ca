package policyfile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"fleetmcp/sshauth"
)

// AddUser returns a policy's text with a user's table at its end.
func AddUser(text []byte, user *sshauth.User) ([]byte, error) {
	if err := sshauth.ValidName(user.Name); err != nil {
		return nil, err
	}
	table, err := toml.Marshal(map[string]map[string]*sshauth.User{"users": {user.Name: user}})
	if err != nil {
		return nil, err
	}
	d := document{text: string(text)}
	d.insertLines(len(text), strings.TrimPrefix(string(table), "[users]"))
	return []byte(d.text), nil
}

// RemoveUser returns a policy's text without a user. The comments among the user's own lines go too.
func RemoveUser(text []byte, user string) ([]byte, error) {
	d, err := parse(text)
	if err != nil {
		return nil, err
	}
	var runs []span
	adjoins := false
	for _, s := range d.statements {
		switch {
		case s.inline:
			continue
		case s.of(user) && adjoins:
			runs[len(runs)-1].end = s.end
		case s.of(user):
			runs = append(runs, s.span)
		}
		adjoins = s.of(user)
	}
	if runs == nil {
		return nil, errUnusual(user)
	}
	for _, run := range slices.Backward(runs) {
		run = d.lines(run)
		// The blank line that set the user apart goes with it.
		if above := d.lines(span{max(0, run.start-1), max(0, run.start-1)}); above.end == run.start && d.blank(above) && d.blank(d.lines(span{run.end, run.end})) {
			run.start = above.start
		}
		d.put(run, "")
	}
	return []byte(d.text), nil
}

func errUnusual(user string) error {
	return fmt.Errorf(`the user %s has no lines of its own in the policy: use "policy edit"`, user)
}

// AddToken returns a policy's text with an entry added to a user's tokens.
func AddToken(text []byte, user, entry string) ([]byte, error) {
	d, err := parse(text)
	if err != nil {
		return nil, err
	}
	quoted := `"` + entry + `"` // a valid entry needs no escapes
	if _, err := sshauth.ParseToken(entry); err != nil {
		return nil, err
	}
	if tokens, ok := d.list(user, "tokens"); ok {
		d.appendTo(tokens, quoted)
		return []byte(d.text), nil
	}
	for _, s := range slices.Backward(d.statements) {
		if !s.of(user) {
			continue
		}
		// A statement such as alice.keys = ... names the user, and so must the new one.
		var prefix string
		if s.kind != unstable.Table && len(s.path) > 2 {
			prefix = d.text[s.start:s.own[len(s.own)-1].start]
		}
		switch {
		case s.kind == unstable.InlineTable && d.blank(span{s.value + 1, s.end - 1}):
			d.put(span{s.value, s.end}, "{ tokens = ["+quoted+"] }")
		case s.kind == unstable.InlineTable:
			d.insert(s.value+1, " tokens = ["+quoted+"],")
		case s.inline:
			d.insert(s.end, ", "+prefix+"tokens = ["+quoted+"]")
		default:
			d.insertLines(d.lines(s.span).end, prefix+"tokens = [\n  "+quoted+",\n]\n")
		}
		return []byte(d.text), nil
	}
	return nil, errUnusual(user)
}

func (d *document) appendTo(list statement, element string) {
	if list.kind == unstable.String {
		d.insert(list.end, ", "+element+"]")
		d.insert(list.value, "[")
		return
	}
	bracket := list.end - 1
	needsComma := list.items != nil && d.commaAfter(list.items[len(list.items)-1].span) < 0
	if line := d.lines(span{bracket, bracket}); d.blank(span{line.start, bracket}) {
		d.insert(line.start, "  "+element+",\n")
	} else if list.items != nil {
		d.insert(bracket, " "+element)
	} else {
		d.insert(bracket, element)
	}
	if needsComma {
		d.insert(list.items[len(list.items)-1].end, ",")
	}
}

// RemoveToken returns a policy's text without a token.
func RemoveToken(text []byte, token sshauth.Token) ([]byte, error) {
	d, err := parse(text)
	if err != nil {
		return nil, err
	}
	tokens, _ := d.list(token.User, "tokens")
	i := slices.IndexFunc(tokens.items, func(it item) bool { return it.text == token.Entry })
	if i < 0 {
		return nil, errUnusual(token.User)
	}
	gone := tokens.items[i].span
	if tokens.kind == unstable.String {
		d.put(gone, "[]")
		return []byte(d.text), nil
	}
	if comma := d.commaAfter(gone); comma >= 0 {
		d.put(span{comma, comma + 1}, "")
	}
	d.put(gone, "")
	if line := d.lines(span{gone.start, gone.start}); d.blank(line) {
		d.put(line, "")
	}
	return []byte(d.text), nil
}
