package web

import (
	"cmp"
	"net/http"
	"net/url"

	"github.com/go-json-experiment/json"

	"fleetmcp/tools/mcpserve"
	"fleetmcp/tools/mcpserve/mcphttp"
	"fleetmcp/tools/tool"
)

// health is public, so it says only that the gateway answers.
func health(w http.ResponseWriter, _ *http.Request) {
	mcphttp.Answer(w, http.StatusOK, struct {
		Status string `json:"status"`
	}{"ok"})
}

// discovery is public, so it is the same on every gateway.
func discovery(w http.ResponseWriter, _ *http.Request) {
	mcphttp.Answer(w, http.StatusOK, struct {
		Name           string   `json:"name"`
		Endpoint       string   `json:"mcp_endpoint"`
		SSEEndpoint    string   `json:"sse_endpoint"`
		Revisions      []string `json:"protocol_versions"`
		Authentication string   `json:"authentication"`
	}{"fleetmcp", "/mcp", "/sse", mcpserve.Revisions(), "bearer"})
}

const running = "running"

// statusPage is the state of systemd on the chosen hosts.
type statusPage struct {
	Scope string `json:"scope"`
	// Status is running only if it is on every host; else that of the first on which it is not.
	Status string       `json:"status"`
	Hosts  []hostStatus `json:"hosts"`
}

type hostStatus struct {
	Host string `json:"host"`
	// Status is systemd's own word, or why it could not be asked.
	Status  string `json:"status"`
	Message string `json:"message,omitzero"`
}

// services is what the page needs of an answer of list_services, from one host or from many.
type services struct {
	Host    string `json:"host"`
	Summary struct {
		State string `json:"system_state"`
	} `json:"summary"`
	Groups []struct {
		Hosts  string   `json:"hosts"`
		Result services `json:"result"`
	} `json:"groups"`
	Errors []struct {
		Hosts string `json:"hosts"`
		tool.Error
	} `json:"errors"`
}

func (s *services) state() string { return cmp.Or(s.Summary.State, "unknown") }

// systemdStatus is a view on list_services for uptime checks, under the caller's grants.
func (s *Server) systemdStatus(scope string) callerHandler {
	return func(w http.ResponseWriter, r *http.Request, caller mcphttp.Caller) {
		hosts, err := s.managerStates(r, caller, scope)
		if err != nil {
			failure := tool.AsError(err)
			switch failure.Status {
			case tool.StatusInvalid:
				mcphttp.Refuse(w, http.StatusBadRequest, failure.Code, failure.Message)
				return
			case tool.StatusDenied:
				mcphttp.Refuse(w, http.StatusForbidden, failure.Code, failure.Message)
				return
			}
			hosts = []hostStatus{{Host: r.URL.Query().Get("host"), Status: string(failure.Status), Message: failure.Message}}
		}
		page, code := statusPage{Scope: scope, Status: running, Hosts: hosts}, http.StatusOK
		for _, h := range hosts {
			if h.Status != running {
				page.Status, code = h.Status, http.StatusServiceUnavailable
				break
			}
		}
		mcphttp.Answer(w, code, page)
	}
}

func (s *Server) managerStates(r *http.Request, caller mcphttp.Caller, scope string) ([]hostStatus, error) {
	t, err := s.opts.MCP.Tools().Find("list_services")
	if err != nil {
		return nil, err
	}
	args := map[string]string{"scope": scope, "summary": "true", "limit": "1"}
	// A misspelt parameter must not pass for a check of the default host.
	query, err := url.ParseQuery(r.URL.RawQuery)
	valid := err == nil
	for name, values := range query {
		valid = valid && (name == "host" || name == "run_as") && len(values) == 1
		args[name] = values[0]
	}
	encoded, err := json.Marshal(args)
	if err != nil || !valid {
		return nil, tool.Invalid("invalid_query", "give host, and perhaps run_as, once each; write & in a selector as %%26")
	}
	out, err := s.opts.Backend.Call(r.Context(), &tool.Request{User: caller.User, Tool: t, Args: encoded, Unmerged: true, Indirect: true})
	if err != nil {
		return nil, err
	}
	var answer services
	if err := json.Unmarshal(out.JSON, &answer); err != nil {
		return nil, err
	}
	var hosts []hostStatus
	for _, g := range answer.Groups {
		hosts = append(hosts, hostStatus{Host: g.Hosts, Status: g.Result.state()})
	}
	for _, e := range answer.Errors {
		hosts = append(hosts, hostStatus{Host: e.Hosts, Status: string(e.Status), Message: e.Message})
	}
	if hosts == nil {
		hosts = []hostStatus{{Host: answer.Host, Status: answer.state()}}
	}
	return hosts, nil
}
