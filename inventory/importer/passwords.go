package importer

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/inventory"
)

// readPasswordList reads [{"ip": ..., "username": ..., "password": ...}], with an optional name and port.
func (im *Import) readPasswordList(data []byte) ([]*candidate, error) {
	var entries []jsontext.Value
	if err := json.Unmarshal(data, &entries); err != nil {
		return nil, jsonError(data, err)
	}
	if len(entries) > maxHosts {
		return nil, errTooMany
	}
	var hosts []*candidate
	line := 1
	for _, raw := range entries {
		at := bytes.Index(data, raw)
		line += bytes.Count(data[:at], []byte("\n"))
		c, err := im.readPasswordEntry(raw)
		if err != nil {
			return nil, lineError{line, err}
		}
		c.line, hosts = line, append(hosts, c)
		line, data = line+bytes.Count(raw, []byte("\n")), data[at+len(raw):]
	}
	return hosts, nil
}

func (im *Import) readPasswordEntry(raw jsontext.Value) (*candidate, error) {
	var entry struct {
		Name     string                    `json:"name"`
		IP       string                    `json:"ip"`
		Port     jsontext.Value            `json:"port"`
		Username string                    `json:"username"`
		Password string                    `json:"password"`
		Others   map[string]jsontext.Value `json:",embed"` //nolint:staticcheck // an option of this JSON library
	}
	// The decoder's own message could quote a password.
	if json.Unmarshal(raw, &entry, json.MatchCaseInsensitiveNames(true)) != nil || entry.IP == "" || entry.Username == "" {
		return nil, errors.New(`write each host as {"ip": "...", "username": "...", "password": "..."}, with each value in quotes`)
	}
	if len(entry.Others) > 0 {
		im.note("%.200q is ignored: only ip, port, name, username and password are read", strings.Join(slices.Sorted(maps.Keys(entry.Others)), ", "))
	}
	port := strings.Trim(string(entry.Port), `"`)
	if port == "" || port == "null" {
		port = inventory.SSHPort
	}
	if _, err := inventory.WithPort("any", port); err != nil {
		return nil, errors.New("port must be a whole number from 1 to 65535")
	}
	if strings.ContainsFunc(strings.TrimSpace(entry.Username)+entry.Password, unicode.IsControl) {
		return nil, errors.New("username or password has a control character, such as a line break; remove it")
	}
	address, err := inventory.WithPort(strings.TrimSpace(entry.IP), port)
	if err != nil {
		return nil, err
	}
	name, port, _ := net.SplitHostPort(address)
	if port != inventory.SSHPort {
		name += "-" + port
	}
	login := inventory.Login{Address: address, User: strings.TrimSpace(entry.Username)}
	return &candidate{
		Host:     inventory.Host{Name: cmp.Or(strings.TrimSpace(entry.Name), nameOf(name)), Via: inventory.ViaSSHD, Login: login},
		password: entry.Password,
	}, nil
}
