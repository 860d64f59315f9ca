package manager

import (
	"path"
	"slices"
	"strings"

	"fleetmcp/tools/tool"
)

// Name is the full name of one unit. It holds no glob and cannot pass for an option.
type Name string

// ParseName checks a name and completes a short one as systemctl does: ssh is ssh.service.
func ParseName(s string) (Name, error) {
	const longest = 255
	types := []string{".service", ".socket", ".target", ".device", ".mount", ".automount", ".swap", ".timer", ".path", ".slice", ".scope"}
	name := s
	if !slices.Contains(types, path.Ext(name)) {
		name += ".service"
	}
	stem := strings.TrimSuffix(name, path.Ext(name))
	switch {
	case name == "-.mount", name == "-.slice":
	case stem == "", len(name) > longest, stem[0] == '-', stem[0] == '@', strings.ContainsFunc(stem, notInName):
		return "", tool.Invalid("invalid_unit", "%.80q is not a unit name: name one unit, such as nginx or backup.timer", s)
	case strings.HasSuffix(stem, "@"):
		return "", tool.Invalid("invalid_unit", "%s is a template: name an instance of it, such as %sNAME", name, stem)
	}
	return Name(name), nil
}

func notInName(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(`:-_.\@`, r)
}

// UnmarshalText is ParseName.
func (n *Name) UnmarshalText(text []byte) (err error) {
	*n, err = ParseName(string(text))
	return err
}

// Type returns the unit's type as D-Bus interfaces spell it, such as "Service".
func (n Name) Type() string {
	suffix := path.Ext(string(n))[1:]
	return strings.ToUpper(suffix[:1]) + suffix[1:]
}

// Targets returns the name as what a call touches.
func (n Name) Targets() tool.Targets {
	if n == "" {
		return tool.Targets{}
	}
	return tool.Targets{Units: []string{string(n)}}
}
