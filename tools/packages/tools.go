// Package packages lists what dpkg, rpm and apk have installed.
package packages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"fleetmcp/tools/tool"
)

// Tools returns the tools of this area.
func Tools() []*tool.Tool { return []*tool.Tool{listPackages} }

var listPackages = tool.Define(tool.Spec[listArgs, List]{
	Name:     "list_packages",
	Title:    "List installed packages",
	Doc:      "Lists the packages that dpkg, rpm or apk has installed. Across hosts it shows which versions differ.",
	Effect:   tool.Read,
	Commands: []string{"get packages [NAME]"},
	Sort:     "name",
	Run: func(ctx context.Context, call *tool.Call, args listArgs) (List, error) {
		return list(ctx, "/", call, args.Name)
	},
})

type listArgs struct {
	Name tool.Wildcard `json:"name,omitzero" doc:"name or glob: libssl*" complete:"list_packages.name"`
	tool.ListArgs
}

// List is the result of list_packages.
type List struct {
	Packages []Package `json:"packages" merge:"rows"`
	Notes    []string  `json:"notes,omitzero" doc:"a database that could not be read, and why"`
	tool.Page
}

// Package is one installed package.
type Package struct {
	Name    string `json:"name" merge:"key" redact:"done"`
	Version string `json:"version" redact:"done" unit:"version" doc:"sort and where order it as dpkg does; where heeds the epoch only if you give one"`
	Arch    string `json:"arch,omitzero" merge:"key" redact:"done"`
	State   string `json:"state,omitzero" doc:"only if dpkg has not finished with it, such as half-configured"`
	Held    bool   `json:"held,omitzero" doc:"dpkg keeps it at this version"`
}

func list(ctx context.Context, root string, call *tool.Call, name tool.Wildcard) (List, error) {
	var (
		result List
		found  []Package
		read   int
	)
	for _, db := range databases {
		installed, err := db.load(ctx, root)
		switch {
		case err == nil:
			found, read = append(found, installed...), read+1
		case !errors.Is(err, errNoDatabase):
			result.Notes = append(result.Notes, fmt.Sprintf("the %s database cannot be read: %v", db.manager, err))
		}
	}
	if read == 0 && result.Notes == nil {
		return List{}, tool.Failed("no_package_database", "this host has no dpkg, rpm or apk database")
	} else if read == 0 {
		return List{}, tool.Failed("package_database_unreadable", "%s", strings.Join(result.Notes, "; "))
	}

	found = slices.DeleteFunc(found, func(p Package) bool { return !name.Matches(p.Name) })
	// rpm lists in order of installation, which differs among like hosts.
	slices.SortFunc(found, func(a, b Package) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Arch, b.Arch), strings.Compare(a.Version, b.Version))
	})
	rows := tool.NewRows[Package](call)
	for i := range found {
		rows.Add(&found[i])
	}
	result.Packages, result.Page = rows.Page()
	return result, nil
}

var errNoDatabase = errors.New("no database")

func (db database) load(ctx context.Context, root string) ([]Package, error) {
	for _, place := range db.places {
		place = filepath.Join(root, place)
		if _, err := os.Stat(place); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if installed, err := db.read(ctx, place); !errors.Is(err, errNoDatabase) {
			return installed, err
		}
	}
	return nil, errNoDatabase
}
