package inventory

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// A Pin gives an entry that exists the host keys that it lacked.
type Pin struct {
	Table, Name string // "hosts" or "jumps", and the entry's name
	Keys        Login  // only HostKeys or KnownHosts
}

// Append adds the hosts and jump hosts of more to the text of the hosts.toml at
// path. What it held stays as it was written, comments included. It is an error
// if the whole would not load.
func Append(path string, data []byte, more *File, pins ...Pin) ([]byte, error) {
	old, err := parse(path, data)
	if err != nil {
		return nil, err
	}
	if data, err = withPins(data, pins); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var added bytes.Buffer
	for _, name := range slices.Sorted(maps.Keys(more.Jumps)) {
		if old.Jumps[name] != nil {
			return nil, fmt.Errorf("%s already has a jump host named %q; rename or remove one of them", path, name)
		}
		if err := writeTable(&added, "jumps", name, more.Jumps[name]); err != nil {
			return nil, err
		}
	}
	taken := map[string]bool{}
	for _, h := range old.Hosts {
		taken[h.Name] = true
	}
	for _, h := range more.Hosts {
		if taken[h.Name] {
			return nil, fmt.Errorf("%s would have two hosts named %q; rename or remove one of them", path, h.Name)
		}
		taken[h.Name] = true
		if err := writeTable(&added, "hosts", h.Name, h); err != nil {
			return nil, err
		}
	}
	tables := added.Bytes()
	switch {
	case len(data) == 0:
		tables = bytes.TrimPrefix(tables, []byte("\n"))
	case len(tables) > 0 && !bytes.HasSuffix(data, []byte("\n")):
		tables = append([]byte("\n"), tables...)
	}
	if bytes.Contains(data, []byte("\r\n")) {
		tables = bytes.ReplaceAll(tables, []byte("\n"), []byte("\r\n"))
	}
	data = append(data, tables...)
	if _, err := parse(path, data); err != nil {
		return nil, err
	}
	return data, nil
}

// withPins writes each pin's keys beneath the header of its table.
func withPins(data []byte, pins []Pin) ([]byte, error) {
	pending := map[string]Pin{}
	for _, pin := range pins {
		pending["["+pin.Table+"."+pin.Name+"]"] = pin
	}
	bare := strings.NewReplacer(`"`, "", "'", "", " ", "", "\t", "", "\r", "", "\n", "", "\ufeff", "")
	var out bytes.Buffer
	for line := range strings.Lines(string(data)) {
		out.WriteString(line)
		header, _, _ := strings.Cut(bare.Replace(line), "#")
		pin, ok := pending[header]
		if !ok {
			continue
		}
		delete(pending, header)
		keys, err := toml.Marshal(pin.Keys)
		if err != nil {
			return nil, err
		}
		if strings.HasSuffix(line, "\r\n") {
			keys = bytes.ReplaceAll(keys, []byte("\n"), []byte("\r\n"))
		} else if !strings.HasSuffix(line, "\n") {
			out.WriteByte('\n')
		}
		out.Write(keys)
	}
	if len(pending) > 0 {
		return nil, fmt.Errorf("there is no line %s to put a host key beneath; write that entry as a table", slices.Min(slices.Collect(maps.Keys(pending))))
	}
	return out.Bytes(), nil
}

func writeTable(out *bytes.Buffer, kind, name string, entry any) error {
	if err := ValidName(name); err != nil {
		return err
	}
	if !madeOf(name, "_-") {
		name = `"` + name + `"`
	}
	fmt.Fprintf(out, "\n[%s.%s]\n", kind, name)
	return toml.NewEncoder(out).Encode(entry)
}
