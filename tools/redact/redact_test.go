package redact_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"fleetmcp/tools/redact"
)

func newRedactor() *redact.Redactor { return redact.New([]byte("a fleet's key")) }

func lines(t testing.TB, name string) []string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSuffix(string(data), "\n"), "\n")
}

// unmark gives the text of an example whose secrets are «marked», and what r should make of it.
func unmark(r *redact.Redactor, example string) (raw, want string) {
	raw = strings.NewReplacer("«", "", "»", "").Replace(example)
	return raw, regexp.MustCompile("«[^»]*»").ReplaceAllStringFunc(example, func(m string) string {
		return r.Secret(strings.Trim(m, "«»"))
	})
}

const keyBody = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"

func blocks() []string {
	return []string{
		"-----BEGIN PRIVATE KEY-----\n«" + keyBody + "»\n«" + keyBody + "»\n«Ab==»\n-----END PRIVATE KEY-----\nafter",
		"-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n«" + keyBody + "»\n-----END RSA PRIVATE KEY-----",
		"-----BEGIN PGP PRIVATE KEY BLOCK-----\n\n«" + keyBody + "»\n«=abcd»\n-----END PGP PRIVATE KEY BLOCK-----",
		"-----BEGIN OPENSSH PRIVATE KEY-----\n«" + keyBody + "»\n«" + keyBody[:9] + "»\nthe file was cut here",
		"tls:\n  pem: |\n    -----BEGIN EC PRIVATE KEY-----\n    «" + keyBody + "»\n    «Ab==»\n    -----END EC PRIVATE KEY-----\n  port: 443",
		"app[1]: -----BEGIN PRIVATE KEY-----\n«app[1]: " + keyBody + "»\n«app[1]: Ab==»\napp[1]: -----END PRIVATE KEY-----\napp[1]: ready",
		"TLS_PRIVATE_KEY=\"-----BEGIN PRIVATE KEY-----\n«" + keyBody + "»\n«Ab==»\n-----END PRIVATE KEY-----\"\nPORT=80",
		"TLS_PRIVATE_KEY=-----BEGIN PRIVATE KEY-----\n«" + keyBody + "»\n-----END PRIVATE KEY-----",
		"PEM=\"-----BEGIN PRIVATE KEY-----\n«" + keyBody + "»\n«Ab==»-----END PRIVATE KEY-----\"",
		"Private-Lines: 1\n«" + keyBody + "»\nend of key",
		"db:\n  password: |-\n    «first line»\n\n    «second»\n  port: 5432",
		"env:\n- name: DB_PASSWORD\n  value: «hunter2»\n- name: PORT\n  value: 80",
		"machine example.org\n  login app\n  password «swordfish»",
		"HOME=/root\x00DB_PASSWORD=«a b»\x00PORT=80\x00",
		"mysql\x00-p«hunter2»\x00shop\x00",
		"server\x00--password\x00«hunter2»\x00--port\x0080\x00",
		"\ufeffpassword: «two words»",
	}
}

func TestSecretsAreHidden(t *testing.T) {
	r := newRedactor()
	for _, example := range append(lines(t, "hidden.txt"), blocks()...) {
		for _, variant := range []string{example, example + "\n", strings.ReplaceAll(example+"\n", "\n", "\r\n")} {
			raw, want := unmark(r, variant)
			if got := r.String(raw); got != want {
				t.Errorf("%q\n got %q", variant, got)
				break
			}
			if again := r.String(want); again != want {
				t.Errorf("%q\nchanged on a second pass to %q", want, again)
				break
			}
		}
	}
}

func TestOrdinaryTextReadsAsItIs(t *testing.T) {
	r, shown := newRedactor(), lines(t, "shown.txt")
	for _, text := range append(shown, strings.Join(shown, "\n")) {
		if got := r.String(text); got != text {
			t.Errorf("%.200q\n got %.200q", text, got)
		}
	}
}

func TestNothingToHideAllocatesNothing(t *testing.T) {
	r, text := newRedactor(), strings.Join(lines(t, "shown.txt"), "\n")
	data, argv := []byte(text), []string{"mysql", "-u", "app", "--password-file", "/x"}
	if n := testing.AllocsPerRun(5, func() { r.String(text); r.Bytes(data); r.Argv(argv); r.Named("HOME", "/root") }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestArgv(t *testing.T) {
	r := newRedactor()
	for _, example := range []string{
		"server|--password|«two words»|--port|80",
		"server|--token=«two words»|--token-file|/run/t",
		"server|--password|--verbose",
		"env|DB_PASSWORD=«two words»|server",
		"sudo|/usr/bin/mysql|-p«a b»|-p|shop",
		"sshpass|-p|«x y»|ssh|-p|2222",
		"curl|-u|app:«a b»|-H|Authorization: Bearer «abc»|https://app:«pw1»@example.org",
		"sh|-c|mysql -p«hunter2» shop",
		"mkdir|-p|secret|",
	} {
		raw, want := unmark(r, example)
		argv := strings.Split(raw, "|")
		if got := r.Argv(argv); strings.Join(got, "|") != want || !slices.Equal(r.Argv(got), got) {
			t.Errorf("%s\n got %q", example, got)
		}
		if strings.Join(argv, "|") != raw {
			t.Errorf("%s: the caller's slice was changed", example)
		}
	}
}

func TestNamed(t *testing.T) {
	r := newRedactor()
	for name, example := range map[string]string{
		"DB_PASSWORD":   "«a # b»",
		"clientSecret":  "«one»\n«two»",
		"Authorization": "«Bearer abc»",
		"Set-Cookie":    "«sid=abc; Path=/»",
		"PASSWORD_FILE": "/run/secrets/db",
		"DATABASE_URL":  "postgres://app:«pw1»@db",
		"API_TOKEN":     "",
	} {
		raw, want := unmark(r, example)
		if got := r.Named(name, raw); got != want || r.Named(name, got) != got {
			t.Errorf("%s=%q: got %q", name, example, got)
		}
	}
}

func TestPlaceholdersFollowSecretAndKey(t *testing.T) {
	r := newRedactor()
	p := r.Secret("a")
	if !regexp.MustCompile(`^\[redacted:[0-9a-f]{12}\]$`).MatchString(p) || len(p) != redact.PlaceholderLen {
		t.Errorf("placeholder %q", p)
	}
	if p != newRedactor().Secret("a") || p == r.Secret("b") || p == redact.New([]byte("other")).Secret("a") || p != r.Secret(p) {
		t.Error("a placeholder must depend on the secret and the key alone")
	}
	if !redact.HasPlaceholder("[redacted: x="+p+";") || redact.HasPlaceholder("[redacted:xxxxxxxxxxxx] [redacted:0123") {
		t.Error("HasPlaceholder must find real placeholders only")
	}
}

func TestNilRedactorRevealsAll(t *testing.T) {
	var r *redact.Redactor
	const s = "PASSWORD=hunter2"
	for _, got := range []string{r.String(s), string(r.Bytes([]byte(s))), r.Argv([]string{s})[0], r.Named("TOKEN", s), r.Secret(s)} {
		if got != s {
			t.Errorf("got %q", got)
		}
	}
}
