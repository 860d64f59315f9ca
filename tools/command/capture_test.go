package command

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"fleetmcp/tools/redact"
)

func capture(text string, chunk int) *Capture {
	c := new(Capture)
	for p := range slices.Chunk([]byte(text), chunk) {
		_, _ = c.Write(p)
	}
	return c
}

func TestCaptureAccountsForEveryByte(t *testing.T) {
	for _, size := range []int{0, MaxOutput, MaxOutput + 3, 2 * kept, 3 * kept, 3*kept + 3, 20 * kept} {
		text := "<" + strings.Repeat("€", max(0, size-2)/3) + ">"
		for _, chunk := range []int{1000, 1 << 30} {
			c := capture(text, chunk)
			got, dropped := c.Text(nil)
			head, tail, cut := strings.Cut(got, "\n"+droppedLine(dropped))
			if cut != (len(text) > MaxOutput) || !strings.HasPrefix(text, head) || !strings.HasSuffix(text, tail) ||
				len(head)+int(dropped)+len(tail) != len(text) || !utf8.ValidString(got) || len(c.buf) > 3*kept {
				t.Errorf("%d bytes by %d: head %d, dropped %d, tail %d", len(text), chunk, len(head), dropped, len(tail))
			}
		}
	}
}

// privateKey has a body that can be told from all other text by "SECRET".
func privateKey() string {
	return "-----BEGIN PRIVATE KEY-----\n" + strings.Repeat(strings.Repeat("SECRET00", 8)+"\n", 40) + "-----END PRIVATE KEY-----\n"
}

func TestCutShowsNoPartOfASecret(t *testing.T) {
	r := redact.New(nil)
	for _, secret := range []string{privateKey(), " https://app:SECRETSECRETSECRET@db ", " token=SECRETSECRETSECRET "} {
		for at := 0; at < len(secret); at += 1 + len(secret)/40 {
			// Both cuts fall at offset at of the secret.
			text := strings.Repeat(".", half-at) + secret + strings.Repeat(".", 4*kept) + secret + strings.Repeat(".", half-len(secret)+at)
			if got, _ := capture(text, 4096).Text(r); strings.Contains(got, "SE") || strings.Contains(got, "ET") {
				t.Fatalf("a cut at byte %d of %.30q shows part of it", at, secret)
			}
		}
	}
}
