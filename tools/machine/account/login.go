package account

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

// ErrNoAccount means that the system knows no account of that name.
var ErrNoAccount = errors.New("there is no such account")

// Find returns the account with exactly this name. A directory that ignores
// letter case cannot make one name stand for another.
func Find(ctx context.Context, name string) (User, error) {
	named := func(u User) bool { return u.Name == name }
	local, _ := os.ReadFile("/etc/passwd")
	users := parseUsers(string(local))
	if !slices.ContainsFunc(users, named) && !onlyFiles("/", "passwd") {
		const notFound = 2 // getent's exit code
		text, err := getent(ctx, "passwd", "--", name)
		if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.ExitCode() != notFound) {
			return User{}, err
		}
		users = parseUsers(text)
	}
	if i := slices.IndexFunc(users, named); i >= 0 {
		return users[i], nil
	}
	return User{}, ErrNoAccount
}

// GroupIDs returns the groups that a login would give the account.
func (u User) GroupIDs(ctx context.Context) ([]int, error) {
	ids := []int{int(u.GID)}
	if onlyFiles("/", "group") {
		groups, err := Groups(ctx)
		for _, g := range groups {
			if slices.Contains(g.Members, u.Name) {
				ids = append(ids, int(g.GID))
			}
		}
		return ids, err
	}
	// Not getent: a directory need not list its groups, and only glibc's knows initgroups.
	out, err := exec.CommandContext(ctx, "id", "-G", "--", u.Name).Output()
	if err != nil {
		return nil, fmt.Errorf("id -G %s: %w", u.Name, err)
	}
	for word := range strings.FieldsSeq(string(out)) {
		id, err := strconv.Atoi(word)
		if err != nil {
			return nil, fmt.Errorf("id -G %s: %w", u.Name, err)
		}
		ids = append(ids, id)
	}
	return ids, nil
}
