//go:build conformance

package conformance

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/e2e/harness"
)

// notApplicable says why a scenario, named by a pattern, cannot be asked of this server.
var notApplicable = map[string]string{
	`tasks-.*`: "tasks are an extension, which is not declared",
	`tools-call-(image|audio|embedded-resource|mixed-content)|resources-read-binary|prompts-get-(embedded-resource|with-image)`: "all content here is text",
	`tools-call-sampling|input-required-result-(basic-sampling|basic-list-roots|capability-check|multiple-input-requests)`:      "the server never asks for sampling or roots",
	`elicitation-sep\d+-.*|input-required-result-(basic-elicitation|ignore-extra-params|multi-round|non-tool-request)`:          "it checks the very questions of its fixture",
	`json-schema-2020-12|http-custom-header-server-validation`:                                                                  "it checks the schema of its fixture",
	`tools-call-with-logging`: "it wants three log messages from one call, and a call here logs one",
}

// excused reports whether one check of a scenario that applies does not itself.
func (c check) excused() bool {
	switch c.ID {
	case "sep-2575-server-sends-tools-list-changed-on-subscription", "sep-2575-server-sends-prompts-list-changed-on-subscription":
		return c.Status == "SKIPPED" // listChanged is not declared
	case "sep-2575-server-rejects-undeclared-capability":
		// Its fixture lacks sampling, and the stand-in elicitation. The error's code must still be right.
		return strings.Contains(c.Message, "responded with error code -32021") && strings.Contains(c.Message, "naming 'sampling'")
	}
	return false
}

// standIns maps the suite's fixtures to the parameters that ask the gateway for a thing of the same kind.
func standIns(t *testing.T) map[string]string {
	dir := harness.TempDir(t)
	harness.Must(t, os.WriteFile(filepath.Join(dir, "123"), []byte("the file 123\n"), 0o644))
	const plain, asking = `{"name":"get_system","arguments":{}}`, `{"name":"execute_shell","arguments":{"command":"true"}}`
	return map[string]string{
		"test_simple_text":    plain,
		"test_logging_tool":   plain,
		"test_error_handling": `{"name":"read_file","arguments":{"path":"/no/such/file"}}`,
		// The hosts take turns, and each that finishes is progress.
		"test_tool_with_progress": fmt.Sprintf(`{"name":"run_command","arguments":{"host":"all","argv":["flock",%q,"sleep","0.5"]}}`, dir),

		"test_elicitation": asking, "test_streaming_elicitation": asking, "test_missing_capability": asking,
		"test_input_required_result_elicitation":    asking,
		"test_input_required_result_request_state":  asking,
		"test_input_required_result_tampered_state": asking,

		"test://static-text":       `{"uri":"os://release"}`,
		"test://watched-resource":  `{"uri":"fleet://hosts"}`,
		"test://template/123/data": fmt.Sprintf(`{"uri":"file://%s/123"}`, dir),

		"test_simple_prompt":         `{"name":"review_fleet_health"}`,
		"test_prompt_with_arguments": `{"name":"triage_host","arguments":{"host":"testValue1","symptom":"testValue2"}}`,
	}
}

// proxy adds the token, which the suite cannot send, and puts stand-ins in the
// place of fixtures. It leaves Host, Origin and every reply as they are.
func proxy(t *testing.T, f *harness.Fleet) string {
	gateway, err := url.Parse(strings.TrimSuffix(f.URL, "/mcp"))
	harness.Must(t, err)
	fixtures := standIns(t)
	server := httptest.NewServer(&httputil.ReverseProxy{FlushInterval: -1, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(gateway)
		r.Out.Host = r.In.Host
		r.Out.Header.Set("Authorization", "Bearer "+f.Token)
		if body, _ := io.ReadAll(r.In.Body); len(body) > 0 {
			body = substitute(body, r.Out.Header, fixtures)
			r.Out.Body, r.Out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		}
	}})
	t.Cleanup(server.Close)
	return server.URL + "/mcp"
}

func substitute(body []byte, header http.Header, fixtures map[string]string) []byte {
	type params struct {
		Name string                    `json:"name,omitzero"`
		URI  string                    `json:"uri,omitzero"`
		Rest map[string]jsontext.Value `json:",embed"` //nolint:staticcheck // an option of this JSON library
	}
	var request struct {
		Params params         `json:"params"`
		Rest   jsontext.Value `json:",embed"` //nolint:staticcheck // an option of this JSON library
	}
	p := &request.Params
	if json.Unmarshal(body, &request) != nil || fixtures[p.Name+p.URI] == "" {
		return body
	}
	var standIn params
	_ = json.Unmarshal([]byte(fixtures[p.Name+p.URI]), &standIn) // if it is wrong, its scenario fails
	if header.Get("Mcp-Name") == p.Name+p.URI {
		header.Set("Mcp-Name", standIn.Name+standIn.URI)
	}
	if p.Name, p.URI = standIn.Name, standIn.URI; p.Rest == nil {
		p.Rest = map[string]jsontext.Value{}
	}
	maps.Copy(p.Rest, standIn.Rest)
	body, _ = json.Marshal(request)
	return body
}

type check struct {
	ID      string `json:"id"`
	Status  string `json:"status"`
	Message string `json:"errorMessage"`
}

func TestOfficialSuite(t *testing.T) {
	t.Parallel()
	address := proxy(t, start(t))
	// The counts keep a scenario from dropping out unseen.
	for revision, applicable := range map[string]int{"2025-11-25": 21, "2026-07-28": 23} {
		t.Run(revision, func(t *testing.T) {
			dir := t.TempDir()
			// Its exit code counts what does not apply, so the checks are read instead.
			out := harness.Run(t, inInstalled(t.Context(), "node_modules/.bin/conformance", "server", "--url", address, "--requirements", revision, "--output-dir", dir))
			results, _ := filepath.Glob(filepath.Join(dir, "*", "checks.json"))
			judged := 0
			for _, path := range results {
				scenario := regexp.MustCompile(`^server-|-\d{4}-\d\d-\d\dT.*`).ReplaceAllString(filepath.Base(filepath.Dir(path)), "")
				if reason := whyNotApplicable(scenario); reason != "" {
					t.Logf("%s does not apply: %s", scenario, reason)
					continue
				}
				judged++
				t.Run(scenario, func(t *testing.T) { judge(t, path) })
			}
			if judged != applicable {
				t.Errorf("%d scenarios were judged, want %d\n%.2000s", judged, applicable, out.Stderr)
			}
		})
	}
}

func whyNotApplicable(scenario string) string {
	for pattern, reason := range notApplicable {
		if regexp.MustCompile("^(" + pattern + ")$").MatchString(scenario) {
			return reason
		}
	}
	return ""
}

// judge is stricter than the suite: a warning fails too.
func judge(t *testing.T, path string) {
	text, err := os.ReadFile(path)
	harness.Must(t, err)
	var checks []check
	harness.Must(t, json.Unmarshal(text, &checks))
	if len(checks) == 0 {
		t.Error("nothing was checked")
	}
	for _, c := range checks {
		if c.Status != "SUCCESS" && c.Status != "INFO" && !c.excused() {
			t.Errorf("%s: %s: %s", c.ID, c.Status, c.Message)
		}
	}
}
