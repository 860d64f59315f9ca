package importer

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// readVarsFolders reads the group_vars and host_vars beside an inventory.
func (a *ansible) readVarsFolders(dir string) (err error) {
	if groups := filepath.Join(dir, "group_vars"); isFolder(groups) {
		a.group("all", 0)
		a.group("ungrouped", 0)
		for _, name := range slices.Sorted(maps.Keys(a.groups)) {
			if a.groups[name].folderVars, err = a.readVarsOf(groups, name); err != nil {
				return err
			}
		}
	}
	if hosts := filepath.Join(dir, "host_vars"); isFolder(hosts) {
		for _, h := range a.order {
			vars, err := a.readVarsOf(hosts, h.name)
			if err != nil {
				return err
			}
			h.vars = append(h.vars, vars)
		}
	}
	return nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// readVarsOf reads the first of NAME, NAME.yml, NAME.yaml and NAME.json, which may be a folder of such files.
func (a *ansible) readVarsOf(dir, name string) (variables, error) {
	extensions := []string{"", ".yml", ".yaml", ".json"}
	folder, all := os.DirFS(dir), variables{}
	for _, extension := range extensions {
		root := name + extension
		if _, err := fs.Stat(folder, root); errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrInvalid) {
			continue
		}
		return all, fs.WalkDir(folder, root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			base := entry.Name()
			skipped := path != root && (base[0] == '.' || strings.HasSuffix(base, "~") || !slices.Contains(extensions, filepath.Ext(base)))
			if skipped && entry.IsDir() {
				return fs.SkipDir
			}
			if skipped || entry.IsDir() {
				return nil
			}
			file := filepath.Join(dir, path)
			vars, err := a.readVarsFile(file)
			if err != nil {
				return inFile(file, err)
			}
			maps.Copy(all, vars)
			return nil
		})
	}
	return all, nil
}

func (a *ansible) readVarsFile(path string) (variables, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(data, []byte(vaultHeader)) {
		return nil, errors.New("it is encrypted; " + askAnsible)
	}
	root, err := parseYAML(data)
	if err != nil {
		return nil, err
	}
	return a.readVariables(root)
}
