package tool

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"fleetmcp/tools/redact"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type sampleArgs struct {
	Path    Path                `json:"path"`
	Scope   string              `json:"scope,omitzero" enum:"system,user" default:"system"`
	Views   []string            `json:"views,omitzero" enum:"status,limits"`
	Lines   int                 `json:"lines,omitzero" min:"1" max:"1000"`
	Offset  *int64              `json:"offset,omitzero" min:"0"`
	Append  bool                `json:"append,omitzero"`
	Mode    string              `json:"mode,omitzero"`
	Since   Duration            `json:"since,omitzero"`
	Grep    Grep                `json:"grep,omitzero"`
	Argv    []string            `json:"argv,omitzero"`
	Headers map[string]string   `json:"headers,omitzero"`
	Lists   map[string][]string `json:"lists,omitzero"`
	Content string              `json:"content,omitzero" audit:"digest"`
}

func (a sampleArgs) Validate() error {
	if a.Append && a.Content == "" {
		return errors.New("append needs content")
	}
	return nil
}

func sample() *Tool {
	return Define(Spec[sampleArgs, struct{}]{
		Name: "sample", Effect: Change,
		Touches: func(a sampleArgs) Targets { return Targets{Paths: []Path{a.Path}} },
	})
}

func decodeWith(members string) (*Input, error) {
	return sample().Decode([]byte(`{"path":"/a",` + members + `}`))
}

func TestWhatClientsSendIsUnderstood(t *testing.T) {
	for sent, want := range map[string]string{
		`"scope":null`:                `"scope":"system"`,
		`"scope":"USER"`:              `"scope":"user"`,
		`"lines":"50"`:                `"lines":50`,
		`"lines":50.0`:                `"lines":50`,
		`"offset":0`:                  `"offset":0`,
		`"mode":644`:                  `"mode":"644"`,
		`"since":90`:                  `"since":"1m30s"`,
		`"since":"1.5d"`:              `"since":"36h0m0s"`,
		`"views":"Status, limits"`:    `"views":["status","limits"]`,
		`"argv":"[\"a b\"]"`:          `"argv":["a b"]`,
		`"headers":"{\"A\":\"b\"}"`:   `"headers":{"A":"b"}`,
		`"content":"[1]"`:             `"content":"[1]"`,
		`"append":"true","content":1`: `"append":true`,
	} {
		in, err := decodeWith(sent)
		if err != nil {
			t.Errorf("%s: %v", sent, err)
		} else if got := string(must(json.Marshal(in.Args))); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", sent, got, want)
		}
	}
	in := must(sample().Decode([]byte(`{"path":"//etc/./nginx/","host":"web-1","run_as":"root"}`)))
	if in.Host != "web-1" || in.RunAs != "root" || in.Targets.Paths[0] != "/etc/nginx" || in.Effect != Change || in.Timeout != DefaultTimeout {
		t.Errorf("got %+v", in)
	}
}

func TestWrongArgumentsNameTheCause(t *testing.T) {
	long := strings.Repeat("x", 1<<16)
	for sent, want := range map[string]string{
		``:                                  "missing_argument: sample needs the argument path",
		`{"path":null}`:                     "missing_argument",
		`[]`:                                "invalid_arguments",
		`{"path":"/a"} x`:                   "invalid_arguments",
		`{"path":"/a","path":"/b"}`:         "no name twice",
		`{"path":"/a","Path":"/b"}`:         `unknown_argument: sample has no argument "Path"; did you mean "path"?`,
		`{"path":"/a","hosts":"all"}`:       `did you mean "host"?`,
		`{"` + long + `":1}`:                "unknown_argument",
		`{"path":"/a","host":""}`:           "invalid_host: host is empty",
		`{"path":"/a","host":["a"]}`:        "invalid_host",
		`{"path":"a"}`:                      "invalid_path: path: \"a\" is not an absolute path",
		`{"path":"/a/../b"}`:                `has ".."`,
		`{"path":"/a/.."}`:                  `has ".."`,
		`{"path":"/a\u0000"}`:               "NUL",
		`{"path":"/` + long + `"}`:          "at most 4096",
		`{"path":"/a","scope":"global"}`:    "invalid_scope: scope must be one of system, user",
		`{"path":"/a","views":["x"]}`:       "invalid_views",
		`{"path":"/a","lines":0}`:           "invalid_lines: lines must be a whole number from 1 up to 1000, not 0",
		`{"path":"/a","lines":1.5}`:         "invalid_lines",
		`{"path":"/a","lines":1e99}`:        "invalid_lines",
		`{"path":"/a","lines":"1,\"a\":2"}`: "invalid_lines",
		`{"path":"/a","offset":-1}`:         "invalid_offset",
		`{"path":"/a","offset":" null"}`:    "invalid_offset",
		`{"path":"/a","append":"yes"}`:      "invalid_append",
		`{"path":"/a","append":true}`:       "invalid_arguments: append needs content",
		`{"path":"/a","since":"-1h"}`:       "invalid_since",
		`{"path":"/a","since":"1e30d"}`:     "invalid_since",
		`{"path":"/a","since":"NaN"}`:       "invalid_since",
		`{"path":"/a","grep":"/(/"}`:        "invalid_grep",
		`{"path":"/a","argv":"ls -l"}`:      "invalid_argv: argv must be a list of strings",
	} {
		_, err := sample().Decode([]byte(sent))
		if err == nil {
			t.Errorf("%.80s was accepted", sent)
		} else if e := AsError(err); e.Status != StatusInvalid || len(e.Message) > 400 || !strings.Contains(e.Code+": "+e.Message, want) {
			t.Errorf("%.80s: got %s: %.400s, want %s", sent, e.Code, e.Message, want)
		}
	}
}

func TestAuditedArgumentsHoldNoContentOrSecret(t *testing.T) {
	const secret = "Tr0ub4dor-and-3"
	r := redact.New([]byte("key"))
	for _, sent := range []string{
		`"content":"plain SECRET"`, `"argv":["mysql","--password","SECRET"]`, `"argv":"[\"mysql\",\"--password\",\"SECRET\"]"`,
		`"headers":{"X-Api-Key":"SECRET"}`, `"headers":"{\"Authorization\":\"SECRET\"}"`, `"lists":{"Authorization":["SECRET"]}`,
		`"mode":"https://bob:SECRET@example.com/"`, `"grep":"DB_PASSWORD=SECRET"`,
	} {
		audited := must(decodeWith(strings.ReplaceAll(sent, "SECRET", secret))).Audit(r)
		if !audited.IsValid() || strings.Contains(string(audited), secret) || !strings.Contains(string(audited), `"path":"/a"`) {
			t.Errorf("%s is audited as %s", sent, audited)
		}
	}
	const want = `"content":{"bytes":3,"lines":2,"sha256":"7e18f737311b2dc3b2f269dd78396b0351f14fb66efa879f768cb23181883c78"}`
	if got := string(must(decodeWith(`"content":"a\nb"`)).Audit(r)); !strings.Contains(got, want) {
		t.Errorf("got %s", got)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(`{"path":"/a","lines":"5","views":"status","headers":"{\"a\":\"b\"}","content":7,"since":"2h","grep":"/a/i"}`)
	declared, r := sample(), redact.New([]byte("key"))
	f.Fuzz(func(t *testing.T, raw string) {
		in, err := declared.Decode([]byte(raw))
		if err != nil && AsError(err).Status != StatusInvalid {
			t.Fatalf("%v is not an invalid call's error", err)
		}
		if err == nil && !in.Audit(r).IsValid() {
			t.Fatalf("audited as %s", in.Audit(r))
		}
	})
}

func TestEveryFileNameCanBeSentBack(t *testing.T) {
	piece := rapid.SampledFrom([]string{`\`, `x`, `5c`, `ff`, `\x`, `\xff`, `\x5c`, `\x2e`, "\xff", "\xc3", "é", "\n", "\ufffd", "a/b"})
	rapid.Check(t, func(t *rapid.T) {
		name := Path("/a" + strings.Join(rapid.SliceOfN(piece, 0, 8).Draw(t, "pieces"), ""))
		var back Path
		if err := json.Unmarshal(must(json.Marshal(name)), &back); err != nil || back != name {
			t.Fatalf("%q came back as %q, %v", name, back, err)
		}
	})
}

func TestGrep(t *testing.T) {
	for _, c := range []struct{ search, hit, miss string }{
		{"a.c", "xa.c", "abc"}, {"/a.c/", "abc", "ABC"}, {"/a.c/i", "ABC", "ac"}, {"/var/log", "in /var/log", "var"}, {"//", "a//b", "a/b"}, {"/i", "/i", "i"},
	} {
		var g Grep
		if must(0, g.UnmarshalText([]byte(c.search))); !g.Match(c.hit) || g.Match(c.miss) {
			t.Errorf("%q must match %q and not %q", c.search, c.hit, c.miss)
		}
	}
}

func TestSchema(t *testing.T) {
	got := string(must(sample().Describe().Schema()))
	for _, want := range []string{
		`{"type":"object","properties":{"host":{"type":"string"},"run_as":{"type":"string"},"path":{"type":"string"},`,
		`"scope":{"type":"string","enum":["system","user"],"default":"system"}`,
		`"views":{"type":"array","items":{"type":"string","enum":["status","limits"]}}`,
		`"offset":{"type":"integer","minimum":0}`, `"required":["path"]}`,
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%s lacks %s", got, want)
		}
	}
}

type secretive struct {
	Text    string              `json:"text"`
	Inner   *secretive          `json:"inner,omitzero"`
	Argv    []string            `json:"argv" redact:"argv"`
	Env     map[string]string   `json:"env"`
	Headers map[string][]string `json:"headers"`
	Any     any                 `json:"any"`
	Raw     jsontext.Value      `json:"raw,omitzero"`
	Done    string              `json:"done" redact:"done"`
}

func runBody(t *testing.T, body func(context.Context) (secretive, error)) (Output, error) {
	declared := Define(Spec[struct{}, secretive]{
		Name: "body", Effect: Read, Timeout: func(struct{}) time.Duration { return time.Millisecond },
		Run: func(ctx context.Context, _ *Call, _ struct{}) (secretive, error) { return body(ctx) },
	})
	return must(declared.Decode(nil)).Run(t.Context(), &Call{Redactor: redact.New([]byte("key"))})
}

func TestResultsAndErrorsAreRedacted(t *testing.T) {
	const secret, line = "Tr0ub4dor-and-3", "DB_PASSWORD=Tr0ub4dor-and-3"
	out := must(runBody(t, func(context.Context) (secretive, error) {
		return secretive{
			Text: "bad \xff byte", Inner: &secretive{Text: line}, Argv: []string{"app", "--password", secret},
			Env: map[string]string{"API_TOKEN": secret}, Headers: map[string][]string{"Authorization": {secret}},
			Any: []string{line}, Raw: jsontext.Value(`[{"password":"` + secret + `"}]`), Done: "PASSWORD=as-it-is",
		}, nil
	}))
	if got := string(out.JSON); strings.Contains(got, secret) || !strings.Contains(got, `bad \\xff byte`) || !strings.Contains(got, "as-it-is") {
		t.Errorf("got %s", got)
	}
	//nolint:unparam // a body has this form
	for code, body := range map[string]func(context.Context) (secretive, error){
		"not_found": func(context.Context) (secretive, error) {
			return secretive{}, fmt.Errorf("%w: %s", os.ErrNotExist, line)
		},
		"internal_error":   func(context.Context) (secretive, error) { panic("on purpose") },
		"timeout":          func(ctx context.Context) (secretive, error) { <-ctx.Done(); return secretive{}, ctx.Err() },
		"result_too_large": func(context.Context) (secretive, error) { return secretive{Done: strings.Repeat("x", MaxResult)}, nil },
	} {
		if _, err := runBody(t, body); err == nil || AsError(err).Code != code || strings.Contains(err.Error(), secret) {
			t.Errorf("got %v, want %s", err, code)
		}
	}
}
