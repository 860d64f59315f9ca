// Package account reads the system's users and groups as the C library would,
// LDAP and the like included, without linking to it.
package account

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A User is one entry of the passwd database, without its password field.
type User struct {
	Name, Comment, Home, Shell string
	UID, GID                   uint32
}

// A Group is one entry of the group database, without its password field.
type Group struct {
	Name    string
	GID     uint32
	Members []string
}

// Users lists every account that the system's name services will enumerate.
func Users(ctx context.Context) ([]User, error) {
	text, err := enumerate(ctx, "passwd")
	return parseUsers(text), err
}

// Groups lists every group that the system's name services will enumerate.
func Groups(ctx context.Context) ([]Group, error) {
	text, err := enumerate(ctx, "group")
	return parseGroups(text), err
}

// lookupPatience keeps a directory server that is down from holding up a
// listing in which names are only a courtesy.
const lookupPatience = 2 * time.Second

// Names maps each of uids to its account's name, or to its number where no
// name is found. All that /etc/passwd lacks are asked for at once.
func Names(ctx context.Context, uids []uint32) map[uint32]string { return names(ctx, "passwd", uids) }

// GroupNames is Names for groups.
func GroupNames(ctx context.Context, gids []uint32) map[uint32]string {
	return names(ctx, "group", gids)
}

func names(ctx context.Context, database string, ids []uint32) map[uint32]string {
	if len(ids) == 0 {
		return nil
	}
	names := make(map[uint32]string)
	learn := func(text string) {
		for _, line := range slices.Backward(strings.Split(text, "\n")) { // the first entry of an ID wins
			if f, id, ok := splitEntry(line, 4); ok {
				names[id] = f[0]
			}
		}
	}
	local, _ := os.ReadFile("/etc/" + database)
	learn(string(local))
	var unknown []string
	for _, id := range ids {
		if _, ok := names[id]; !ok {
			names[id] = strconv.FormatUint(uint64(id), 10)
			unknown = append(unknown, names[id])
		}
	}
	if len(unknown) > 0 && !onlyFiles("/", database) {
		ctx, cancel := context.WithTimeout(ctx, lookupPatience)
		defer cancel()
		found, _ := getent(ctx, append([]string{database}, unknown...)...) // fails if any is missing
		learn(found)
	}
	return names
}

// UserID returns the ID of the named account, also where its directory cannot be listed.
func UserID(ctx context.Context, name string) (uint32, bool) { return lookup(ctx, "passwd", name) }

// GroupID is UserID for groups.
func GroupID(ctx context.Context, name string) (uint32, bool) { return lookup(ctx, "group", name) }

func lookup(ctx context.Context, database, name string) (uint32, bool) {
	local, _ := os.ReadFile("/etc/" + database)
	for line := range strings.Lines(string(local)) {
		if f, id, ok := splitEntry(line, 4); ok && f[0] == name {
			return id, true
		}
	}
	if onlyFiles("/", database) || name == "" || name[0] == '-' {
		return 0, false
	}
	found, _ := getent(ctx, database, name)
	_, id, ok := splitEntry(found, 4)
	return id, ok
}

func enumerate(ctx context.Context, database string) (string, error) {
	if onlyFiles("/", database) {
		text, err := os.ReadFile("/etc/" + database)
		return string(text), err
	}
	return getent(ctx, database)
}

func getent(ctx context.Context, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, "getent", args...).Output()
	if err != nil {
		err = fmt.Errorf("getent %s: %w", args[0], err)
	}
	return string(out), err
}

func parseUsers(text string) (users []User) {
	for line := range strings.Lines(text) {
		f, uid, ok := splitEntry(line, 7)
		if gid, err := strconv.ParseUint(f[3], 10, 32); ok && err == nil {
			users = append(users, User{Name: f[0], UID: uid, GID: uint32(gid), Comment: f[4], Home: f[5], Shell: f[6]})
		}
	}
	return users
}

func parseGroups(text string) (groups []Group) {
	for line := range strings.Lines(text) {
		if f, gid, ok := splitEntry(line, 4); ok {
			members := strings.FieldsFunc(f[3], func(r rune) bool { return r == ',' }) // a directory's names may hold spaces
			for i := range members {
				members[i] = strings.TrimSpace(members[i])
			}
			groups = append(groups, Group{Name: f[0], GID: gid, Members: members})
		}
	}
	return groups
}

// splitEntry cuts a line into n fields, of which the third is an ID. Like the
// C library it passes over comments and lines that have no ID.
func splitEntry(line string, n int) (fields []string, id uint32, ok bool) {
	fields = make([]string, n)
	copy(fields, strings.SplitN(strings.TrimSpace(line), ":", n))
	parsed, err := strconv.ParseUint(fields[2], 10, 32)
	return fields, uint32(parsed), err == nil && !strings.HasPrefix(fields[0], "#")
}
