package packages

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// A database is one package manager's record of what is installed.
type database struct {
	manager string
	places  []string // below the root; the first that exists is read
	read    func(ctx context.Context, path string) ([]Package, error)
}

var databases = [...]database{
	{"dpkg", []string{"var/lib/dpkg/status"}, readDpkg},
	{"rpm", []string{"usr/lib/sysimage/rpm", "var/lib/rpm"}, readRPM},
	{"apk", []string{"lib/apk/db/installed", "usr/lib/apk/db/installed"}, readAPK},
}

// readDpkg reads the status file and then, as dpkg does, the numbered records
// that a running or interrupted dpkg has not yet folded into it.
func readDpkg(_ context.Context, status string) ([]Package, error) {
	text, err := os.ReadFile(status)
	if err != nil {
		return nil, err
	}
	found := parseDpkg(text)
	updates, _ := filepath.Glob(filepath.Join(filepath.Dir(status), "updates", "[0-9]*"))
	for _, path := range updates {
		if text, err = os.ReadFile(path); err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
		for _, p := range parseDpkg(text) {
			found = append(slices.DeleteFunc(found, func(old Package) bool { return old.Name == p.Name && old.Arch == p.Arch }), p)
		}
	}
	return slices.DeleteFunc(found, func(p Package) bool { return p.State == "not-installed" || p.State == "config-files" }), nil
}

func parseDpkg(text []byte) []Package {
	return parseStanzas(text, func(p *Package, field, value []byte) {
		is := func(name string) bool { return len(field) == len(name) && strings.EqualFold(string(field), name) }
		switch {
		case is("Package"):
			p.Name = string(value)
		case is("Version"):
			p.Version = string(value)
		case is("Architecture"):
			p.Arch = string(value)
		case is("Status"): // "WANT FLAG STATE"
			p.Held = bytes.HasPrefix(value, []byte("hold "))
			if state := value[bytes.LastIndexByte(value, ' ')+1:]; string(state) != "installed" {
				p.State = string(state)
			}
		}
	})
}

func readAPK(_ context.Context, installed string) ([]Package, error) {
	text, err := os.ReadFile(installed)
	return parseAPK(text), err
}

func parseAPK(text []byte) []Package {
	return parseStanzas(text, func(p *Package, field, value []byte) {
		switch string(field) {
		case "P":
			p.Name = string(value)
		case "V":
			p.Version = string(value)
		case "A":
			p.Arch = string(value)
		}
	})
}

// rpmFormat makes rpm print what parseAPK reads.
const rpmFormat = `P:%{NAME}\nV:%|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE}\nA:%|ARCH?{%{ARCH}}|\n\n`

// readRPM asks rpm, the only stable interface to its several database formats.
func readRPM(ctx context.Context, dir string) ([]Package, error) {
	if entries, err := os.ReadDir(dir); err != nil {
		return nil, err
	} else if !slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == "rpmdb.sqlite" || strings.HasPrefix(e.Name(), "Packages") }) {
		return nil, errNoDatabase // rpm would create one here
	}
	var complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, "rpm", "--dbpath", dir, "--query", "--all", "--nodigest", "--nosignature", "--queryformat", rpmFormat)
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err == nil && strings.Contains(complaints.String(), "error:") { // a damaged database still exits 0
		err = errors.New("the database is damaged")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %.300s", err, bytes.TrimSpace(complaints.Bytes()))
	}
	return parseAPK(out), nil
}

// parseStanzas reads "field: value" lines, in which a blank line ends a package
// and an indented line continues a value that is of no interest here.
func parseStanzas(text []byte, set func(p *Package, field, value []byte)) (found []Package) {
	var p Package
	flush := func() {
		if p.Name != "" {
			found = append(found, p)
		}
		p = Package{}
	}
	for line := range bytes.Lines(bytes.TrimPrefix(text, []byte("\ufeff"))) {
		switch line[0] {
		case ' ', '\t':
		case '\n', '\r':
			flush()
		default:
			field, value, _ := bytes.Cut(line, []byte(":"))
			set(&p, field, bytes.TrimSpace(value))
		}
	}
	flush()
	return found
}
