package dial

import (
	"crypto/hmac"
	"crypto/sha1" //nolint:gosec // the format of hashed names in known_hosts
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/crypto/ssh"
)

// readKnownHosts adds what a known_hosts file says of the host. Like ssh, and
// unlike x/crypto's reader, it passes over lines that it cannot use, and lets an
// authority for a name vouch for every port of it.
func (t *trust) readKnownHosts(file, host string) error {
	content, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot read the known hosts: %w", err)
	}
	number := 0
	for line := range strings.Lines(strings.TrimPrefix(string(content), "\ufeff")) {
		number++
		fields, marker := strings.Fields(line), ""
		if len(fields) > 0 && fields[0][0] == '@' {
			marker, fields = fields[0], fields[1:]
		}
		if len(fields) < 3 || fields[0][0] == '#' {
			continue
		}
		if !namesHost(fields[0], t.name) && (marker == "" || !namesHost(fields[0], host)) {
			continue
		}
		key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(fields[1] + " " + fields[2]))
		if err != nil {
			continue
		}
		switch marker {
		case "":
			t.keys, t.source = append(t.keys, key), fmt.Sprintf("the key at %s:%d", file, number)
		case "@cert-authority":
			t.authorities = append(t.authorities, key)
		case "@revoked":
			t.revoked = append(t.revoked, plainKey(key))
		}
	}
	return nil
}

// namesHost reports whether the first field of a known_hosts line covers name.
func namesHost(field, name string) bool {
	name = strings.ToLower(name)
	if hashed, ok := strings.CutPrefix(field, "|1|"); ok {
		encodedSalt, sum, _ := strings.Cut(hashed, "|")
		salt, err := base64.StdEncoding.DecodeString(encodedSalt)
		mac := hmac.New(sha1.New, salt)
		mac.Write([]byte(name))
		return err == nil && base64.StdEncoding.EncodeToString(mac.Sum(nil)) == sum
	}
	covered := false
	for pattern := range strings.SplitSeq(strings.ToLower(field), ",") {
		pattern, negated := strings.CutPrefix(pattern, "!")
		// Only * and ? are special: brackets enclose a name that has a port.
		if matched, _ := path.Match(strings.ReplaceAll(pattern, "[", `\[`), name); matched {
			if negated {
				return false
			}
			covered = true
		}
	}
	return covered
}
