package machine

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"fleetmcp/tools/machine/account"
	"fleetmcp/tools/tool"
)

var listUsers = tool.Define(tool.Spec[usersArgs, Users]{
	Name:     "list_users",
	Title:    "List accounts and groups",
	Doc:      "Lists accounts and groups, with those of a directory such as LDAP if it allows listing. For who logged in, use list_logins.",
	Effect:   tool.Read,
	Commands: []string{"get users"},
	Sort:     "uid",
	Run:      readUsers,
})

type usersArgs struct {
	MinUID uint32 `json:"min_uid,omitzero" doc:"1000 leaves out most system accounts"`
	tool.ListArgs
}

// Users is the result of list_users.
type Users struct {
	Users           []User  `json:"users" merge:"rows"`
	Groups          []Group `json:"groups" table:"-" doc:"the groups of those accounts; without where, also all others from min_uid up"`
	GroupsTruncated bool    `json:"groups_truncated,omitzero" doc:"there are more groups than limit"`
	tool.Page
}

// User is one account.
type User struct {
	Name    string   `json:"name" merge:"key"`
	UID     uint32   `json:"uid"`
	GID     uint32   `json:"gid" table:"wide"`
	Groups  []string `json:"groups" doc:"the primary group first"`
	Home    string   `json:"home"`
	Shell   string   `json:"shell"`
	Comment string   `json:"comment,omitzero" table:"wide"`
}

// Group is one group.
type Group struct {
	Name    string   `json:"name" merge:"key"`
	GID     uint32   `json:"gid"`
	Members []string `json:"members,omitempty" doc:"besides the accounts whose primary group it is"`
}

func readUsers(ctx context.Context, call *tool.Call, args usersArgs) (Users, error) {
	var (
		both   errgroup.Group
		users  []account.User
		groups []account.Group
	)
	both.Go(func() (err error) { users, err = account.Users(ctx); return })
	both.Go(func() (err error) { groups, err = account.Groups(ctx); return })
	if err := both.Wait(); err != nil {
		return Users{}, err
	}
	groupName, memberOf := map[uint32]string{}, map[string][]string{}
	for _, g := range groups {
		groupName[g.GID] = cmp.Or(groupName[g.GID], g.Name)
		for _, member := range g.Members {
			memberOf[member] = append(memberOf[member], g.Name)
		}
	}

	rows := tool.NewRows[User](call)
	for _, u := range users {
		if u.UID >= args.MinUID {
			primary := cmp.Or(groupName[u.GID], strconv.FormatUint(uint64(u.GID), 10))
			others := slices.DeleteFunc(slices.Clone(memberOf[u.Name]), func(g string) bool { return g == primary })
			slices.Sort(others)
			rows.Add(&User{Name: u.Name, UID: u.UID, GID: u.GID, Groups: append([]string{primary}, others...), Home: u.Home, Shell: u.Shell, Comment: u.Comment})
		}
	}
	var result Users
	result.Users, result.Page = rows.Page()

	used := map[string]bool{}
	for _, u := range result.Users {
		for _, g := range u.Groups {
			used[g] = true
		}
	}
	for _, g := range groups {
		if used[g.Name] || args.Where == "" && g.GID >= args.MinUID {
			result.Groups = append(result.Groups, Group(g))
		}
	}
	slices.SortStableFunc(result.Groups, func(a, b Group) int { return cmp.Compare(a.GID, b.GID) })
	if limit := call.Query().Limit; len(result.Groups) > limit {
		result.Groups, result.GroupsTruncated = result.Groups[:limit], true
	}
	return result, nil
}
