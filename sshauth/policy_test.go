package sshauth

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"fleetmcp/tools/redact"
)

func TestABadPolicyNamesItsFault(t *testing.T) {
	const grant = "[grants.g]\nhosts = 'all'\ntools = ['read_file']\n"
	key := KeyLine(newKey())
	_, token := NewToken(time.Time{})
	for text, want := range map[string]string{
		"":                     "",
		"[users.a]\n[users.b]": "",
		"\ufeff" + strings.ReplaceAll(grant, "\n", "\r\n"):             "",
		grant + "approval = 'none'":                                    "",
		"[grants.g]":                                                   "[grants.g]: hosts is missing",
		"[grants.g]\nhosts = 'all'":                                    "tools is missing",
		"[grants.g]\nhosts = 'a['\ntools = '@all'":                     "policy.toml:2",
		"[grants.g]\nhosts = 'a'\ntools = 'read_fil'":                  `did you mean "read_file"`,
		"[grants.g]\nhosts = 'a'\ntools = '@write'":                    "names no tool",
		grant + "deny_path = ['/a']":                                   `policy.toml:4: unknown key "deny_path"; the nearest valid key is "deny_paths"`,
		grant + "source = 'x'":                                         "unknown key",
		grant + "name = 'x'":                                           "unknown key",
		grant + "paths = ['etc']":                                      "absolute path",
		grant + "deny_paths = ['*.key']":                               "absolute path",
		grant + "paths = ['/srv/../etc']":                              `without ".."`,
		grant + "paths = ['/srv/[a']":                                  "absolute path or glob",
		grant + "units = ['[']":                                        "not a name or a glob",
		grant + "run_as = ['0']":                                       "not its number",
		grant + "run_as = ['a b']":                                     "is not a name",
		grant + "commands = [[]]":                                      "must have a program",
		grant + "commands = [['a', '**', 'b']]":                        "only at its end",
		grant + "commands = ['ls']":                                    "want a list",
		grant + "max_hosts = 0":                                        "at least 1",
		grant + "approval = 'yes'":                                     `not "yes"`,
		grant + "[users.a]\ngrants = ['h']":                            `there is no grant "h"`,
		grant + "[users.a]\napproves = ['h']":                          `there is no grant "h"`,
		"[users.'a b']":                                                "is not a name",
		"[users.'@gateway']":                                           "is not a name",
		"[users.a]\nlist = 'some'":                                     `list is "all" or "granted"`,
		"[users.a]\nprincipals = 'a'":                                  "need a user CA",
		"[users.a]\nkeys_file = 'missing'":                             "no such file",
		"[certificates]\nrevoked_file = 'missing'":                     "no such file",
		fmt.Sprintf("[users]\na.keys = %q\nb.keys = %[1]q", key):       "[users.b]: key 1: a has this key already",
		fmt.Sprintf("[users]\na.tokens = %q\nb.tokens = %[1]q", token): "a has this token already",
	} {
		t.Run(want, func(t *testing.T) {
			_, err := parse(text)
			wantError(t, err, want)
		})
	}
}

func TestASecretPastedByMistakeIsNotRepeated(t *testing.T) {
	secret, entry := NewToken(time.Time{})
	for _, line := range []string{"tokens = '" + secret + "'", "tokens = '" + entry + " " + secret + "'", "keys = '" + secret + "'"} {
		if _, err := parse("[users.a]\n" + line); err == nil || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func TestTokens(t *testing.T) {
	lasting, lastingEntry := NewToken(time.Time{})
	timed, timedEntry := NewToken(time.Now().Add(time.Hour))
	expired, expiredEntry := NewToken(time.Now().Add(-time.Second))
	p := must(parse(fmt.Sprintf("[users]\na.tokens = [%q, %q]\nb.tokens = %q", strings.ToUpper(lastingEntry), expiredEntry, timedEntry+"\tname=ci")))
	for secret, want := range map[string]string{lasting: "a", timed: "b", expired: "", "": "", lastingEntry: "", lasting + " ": ""} {
		if user, ok := p.IdentifyToken(secret); user != want || ok != (want != "") {
			t.Errorf("%q is %q, want %q", secret, user, want)
		}
	}
	if last := p.Tokens()[2]; last.Name != "ci" || !last.Is(timed) || !strings.HasPrefix(timedEntry, "sha256:"+last.ID()) {
		t.Errorf("got %+v", last)
	}
	if shown := redact.New([]byte("key")).String("use " + lasting); strings.Contains(shown, lasting) {
		t.Errorf("our own token is not redacted: %s", shown)
	}
	for _, entry := range []string{
		"", "sha256:", lastingEntry[:40], lastingEntry[7:], fmt.Sprintf("sha256:%x", sha256.Sum256(nil)),
		lastingEntry + " expires=2030-01-01", lastingEntry + " expires=0001-01-01T00:00:00Z",
		lastingEntry + " expiry=2030-01-01T00:00:00Z", expiredEntry + " expires=2999-01-01T00:00:00Z",
	} {
		if _, err := ParseToken(entry); err == nil {
			t.Errorf("%q was accepted", entry)
		}
	}
}

func TestATokenKeepsItsExpiry(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		zone := time.FixedZone("", 900*rapid.IntRange(-48, 56).Draw(t, "zone"))
		expires := time.Unix(rapid.Int64Range(1, 1<<37).Draw(t, "expires"), 0).In(zone)
		secret, entry := NewToken(expires)
		if token := must(ParseToken(entry)); !token.Expires.Equal(expires) || !token.Is(secret) || strings.Contains(entry, secret) {
			t.Fatalf("%s is %+v", entry, token)
		}
	})
}

func FuzzToken(f *testing.F) {
	_, entry := NewToken(time.Unix(1e9, 0))
	f.Add(entry + " name=ci")
	f.Fuzz(func(t *testing.T, entry string) {
		token, err := ParseToken(entry)
		if err == nil && token.Expires.IsZero() && strings.Contains(entry, "expires=") {
			t.Fatalf("the expiry of %q was dropped", entry)
		}
	})
}

func FuzzPolicy(f *testing.F) {
	f.Add(testGrants + "[users.a]\ngrants = ['read', 'nginx', 'no-keys']")
	f.Fuzz(func(t *testing.T, text string) {
		if lower := strings.ToLower(text); strings.Contains(lower, "keys_file") || strings.Contains(lower, "revoked_file") || strings.Contains(text, `\`) {
			return // it would read whichever file the fuzzer names
		}
		if p, err := parse(text); err == nil {
			for _, u := range p.Users {
				if d, err := ask(p, u.GrantNames, "read_file", `{"path":"/a"}`); err == nil && len(d.Permits) == 0 {
					t.Fatal("allowed by no grant")
				}
			}
		}
	})
}

func TestOwnKeys(t *testing.T) {
	k := newKeygen(t, "made-by-openssh")
	if key := must(LoadKey(filepath.Join(k.dir, "made-by-openssh"))); !SameKey(key.PublicKey(), k.key("made-by-openssh")) {
		t.Error("OpenSSH's key was misread")
	}
	path := filepath.Join(k.dir, "ours")
	first, again := must(EnsureKey(path)), must(EnsureKey(path))
	if public := string(must(k.try("-y", "-f", "ours"))); strings.TrimSpace(public) != k.line("ours") || !SameKey(again.PublicKey(), k.key("ours")) {
		t.Errorf("OpenSSH reads our key as %s", public)
	}
	if a := string(first.Derive("a")); a != string(again.Derive("a")) || a == string(first.Derive("b")) || must(os.Stat(path)).Mode() != 0o600 {
		t.Error("derived secrets must depend on key and purpose alone, and the key be private")
	}
	k.write("ours", "damaged")
	_, err := EnsureKey(path)
	wantError(t, err, "is not an unencrypted Ed25519 key")
}
