package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"

	"fleetmcp/inventory/nearest"
	"fleetmcp/inventory/tomlfile"
)

// A File is the content of hosts.toml.
type File struct {
	Hosts []*Host           // in natural order
	Jumps map[string]*Login // by the names that Login.Jump uses
}

// Load reads and checks a hosts.toml, and fills in its defaults. The error for
// a missing file matches fs.ErrNotExist.
func Load(path string) (*File, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parse(path, data)
}

func parse(path string, data []byte) (*File, error) {
	var doc struct {
		Hosts map[string]struct {
			Via      Via                         `toml:"via"`
			Labels   map[string]tomlfile.Strings `toml:"labels"`
			NodePath string                      `toml:"node_path"`
			Login
		} `toml:"hosts"`
		Jumps map[string]*Login `toml:"jumps"`
	}
	if err := tomlfile.Decode(path, data, &doc); err != nil {
		return nil, err
	}
	f := &File{Jumps: doc.Jumps}
	for name, entry := range doc.Hosts {
		h := &Host{Name: name, Via: cmp.Or(entry.Via, ViaNode), Labels: Labels{}, NodePath: entry.NodePath, Login: entry.Login}
		for key, values := range entry.Labels {
			h.Labels[key] = values
		}
		f.Hosts = append(f.Hosts, h)
	}
	Sort(f.Hosts)
	dir := filepath.Dir(path)
	for _, name := range slices.Sorted(maps.Keys(f.Jumps)) {
		if err := completeJump(name, f.Jumps[name], dir); err != nil {
			return nil, fmt.Errorf("%s: jump %.80q: %w", path, name, err)
		}
	}
	for _, h := range f.Hosts {
		if err := f.completeHost(h, dir); err != nil {
			return nil, fmt.Errorf("%s: host %.80q: %w", path, h.Name, err)
		}
	}
	return f, nil
}

func completeJump(name string, jump *Login, dir string) error {
	if err := ValidName(name); err != nil {
		return err
	}
	if len(jump.Jump) > 0 {
		return errors.New("a jump host takes no jump of its own; list the whole chain in each host's jump")
	}
	return jump.complete(name, SSHPort, dir)
}

func (f *File) completeHost(h *Host, dir string) error {
	if err := cmp.Or(ValidName(h.Name), h.Labels.Validate()); err != nil {
		return err
	}
	for _, name := range h.Jump {
		if f.Jumps[name] != nil {
			continue
		}
		if near := nearest.Word(name, slices.Sorted(maps.Keys(f.Jumps))); near != "" {
			return fmt.Errorf("no jump host is named %q; the nearest is %q", name, near)
		}
		return fmt.Errorf("no jump host is named %q; describe it in a table [jumps.NAME]", name)
	}
	if h.NodePath != "" && h.Via != ViaSSHD {
		return errors.New(`node_path needs via = "sshd"`)
	}
	switch h.Via {
	case ViaNode:
		return h.complete(h.Name, NodePort, dir)
	case ViaSSHD:
		return h.complete(h.Name, SSHPort, dir)
	case ViaLocal:
		if !reflect.ValueOf(h.Login).IsZero() {
			return errors.New(`via = "local" makes no connection; keep only its labels`)
		}
		return nil
	}
	return fmt.Errorf(`via is %q; it must be "node", "sshd" or "local"`, h.Via)
}

// complete checks l, and fills in its address and the folders of its files.
func (l *Login) complete(name, port, dir string) (err error) {
	if l.Address, err = WithPort(cmp.Or(l.Address, name), port); err != nil {
		return err
	}
	for _, key := range l.HostKeys {
		if _, _, options, rest, err := ssh.ParseAuthorizedKey([]byte(key)); err != nil || len(options)+len(rest) > 0 {
			return fmt.Errorf(`host_key %.40q is not one public key; write it as in a .pub file, "ssh-ed25519 AAAA..."`, key)
		}
	}
	if l.PasswordFile != "" && l.PasswordEnv != "" {
		return errors.New("password_file and password_env are both set; keep one")
	}
	for _, file := range []*string{&l.KnownHosts, &l.IdentityFile, &l.CertificateFile, &l.PasswordFile} {
		if inHome, ok := strings.CutPrefix(*file, "~/"); ok {
			home, err := os.UserHomeDir()
			if err != nil {
				return fmt.Errorf("cannot place %q: %w; write the whole path", *file, err)
			}
			*file = filepath.Join(home, inHome)
		} else if *file != "" && !filepath.IsAbs(*file) {
			*file = filepath.Join(dir, *file)
		}
	}
	return nil
}

// WithPort returns address as HOST:PORT, with defaultPort if it names none.
func WithPort(address, defaultPort string) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(address, "["), "]"), defaultPort
	}
	_, notIP := netip.ParseAddr(host)
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || notIP != nil && ValidName(host) != nil {
		return "", fmt.Errorf("%.80q is not an address; write HOST, HOST:PORT or [IPV6]:PORT, with a port from 1 to 65535", address)
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}
