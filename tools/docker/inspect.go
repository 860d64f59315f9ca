package docker

import (
	"cmp"
	"context"
	"maps"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/docker/engine"
	"fleetmcp/tools/tool"
)

var inspectDocker = tool.Define(tool.Spec[inspectArgs, InspectResult]{
	Name:  "inspect_docker",
	Title: "Inspect a Docker object",
	Doc: "Describes one container, image, volume or network. A container's views: status (default; health, restarts, last exit), " +
		"stats (CPU, memory, I/O), top (processes), inspect (the engine's long record, and the only view of other kinds).",
	Effect: tool.Read,
	Commands: []string{
		"describe docker container NAME kind=containers", "describe docker image NAME kind=images",
		"describe docker volume NAME kind=volumes", "describe docker network NAME kind=networks",
		"inspect docker NAME view=inspect", "get docker stats NAME view=stats", "get docker top NAME view=top",
	},
	Limit: tool.Containers,
	Touches: func(a inspectArgs) tool.Targets {
		if a.Kind != kindContainers {
			return tool.Targets{}
		}
		return containerName(a.Name).targets()
	},
	Run: connected(session.inspect),
})

type inspectArgs struct {
	Kind string `json:"kind,omitzero" enum:"containers,images,volumes,networks" default:"containers"`
	Name string `json:"name" doc:"name or id" complete:"list_docker.name"`
	View string `json:"view,omitzero" enum:"status,inspect,stats,top"`
}

// Validate checks the name and the view against the kind.
func (a *inspectArgs) Validate() error {
	if a.Kind == kindContainers {
		var name containerName
		if err := name.UnmarshalText([]byte(a.Name)); err != nil {
			return tool.Invalid("invalid_name", "name: %v", err)
		}
		a.Name, a.View = string(name), cmp.Or(a.View, "status")
		return nil
	}
	if !isName(a.Name, "_.-/:@ ") {
		return tool.Invalid("invalid_name", "%.80q is not a name or id: list_docker shows them", a.Name)
	}
	if a.View = cmp.Or(a.View, "inspect"); a.View != "inspect" {
		return tool.Invalid("invalid_view", "only containers have the view %s: for %s use inspect", a.View, a.Kind)
	}
	return nil
}

// InspectResult is the result of inspect_docker. It has the one view that was asked for.
type InspectResult struct {
	Name      string         `json:"name"`
	ID        string         `json:"id" merge:"volatile"`
	Status    *Status        `json:"status,omitzero"`
	Stats     *Stats         `json:"stats,omitzero" merge:"volatile"`
	Processes []Process      `json:"processes,omitzero"`
	Inspect   jsontext.Value `json:"inspect,omitzero" doc:"as docker inspect gives it, with every environment value hidden"`
}

// Status is what an operator first wants to know of a container.
type Status struct {
	State         string            `json:"state"`
	Health        string            `json:"health,omitzero"`
	HealthOutput  string            `json:"health_output,omitzero" merge:"volatile" doc:"of the last check, unless it is healthy"`
	ExitCode      *int              `json:"exit_code,omitzero" doc:"of the last run, unless it is running"`
	OOMKilled     bool              `json:"oom_killed,omitzero"`
	Error         string            `json:"error,omitzero" doc:"why the engine could not start it"`
	RestartCount  int               `json:"restart_count"`
	RestartPolicy string            `json:"restart_policy"`
	Started       time.Time         `json:"started_utc,omitzero" merge:"volatile"`
	Finished      time.Time         `json:"finished_utc,omitzero" merge:"volatile"`
	PID           int               `json:"pid,omitzero" merge:"volatile"`
	Image         string            `json:"image"`
	ImageID       string            `json:"image_id"`
	Command       []string          `json:"command" redact:"argv"`
	Ports         []string          `json:"ports,omitempty"`
	Addresses     map[string]string `json:"addresses,omitempty" merge:"volatile" doc:"by network"`
	Mounts        map[string]string `json:"mounts,omitempty" doc:"volumes and host folders, by path in the container"`
	Labels        map[string]string `json:"labels,omitempty"`
}

func (s session) inspect(ctx context.Context, a inspectArgs) (InspectResult, error) {
	o, err := s.resolve(ctx, a.Kind, a.Name)
	if err != nil {
		return InspectResult{}, err
	}
	result := InspectResult{Name: o.Name, ID: o.fullID}
	switch a.View {
	case "status":
		result.Status, err = s.status(ctx, o)
	case "stats":
		result.Stats, err = s.stats(ctx, o)
	case "top":
		result.Processes, err = s.top(ctx, o)
	default:
		result.Inspect, err = s.record(ctx, a.Kind, o.fullID)
	}
	return result, err
}

func (s session) status(ctx context.Context, o *Object) (*Status, error) {
	d, err := s.Inspect(ctx, o.fullID)
	if err != nil {
		return nil, err
	}
	status := &Status{
		State: d.State.Status, ExitCode: exitCodeOf(&d.State), OOMKilled: d.State.OOMKilled, Error: d.State.Error,
		RestartCount: d.RestartCount, RestartPolicy: cmp.Or(d.HostConfig.RestartPolicy.Name, "no"),
		Started: d.State.StartedAt.UTC().Truncate(time.Second), Finished: d.State.FinishedAt.UTC().Truncate(time.Second),
		PID: d.State.Pid, Image: o.Image, ImageID: o.ImageID, Command: append([]string{d.Path}, d.Args...), Ports: o.Ports,
		Addresses: map[string]string{}, Mounts: map[string]string{}, Labels: o.container.Labels,
	}
	// The engine keeps the last verdict of a container that has stopped.
	if health := d.State.Health; status.ExitCode == nil {
		if status.Health = health.Status; health.Status != "healthy" && len(health.Log) > 0 {
			status.HealthOutput = strings.TrimSpace(health.Log[len(health.Log)-1].Output)
		}
	}
	for name, network := range o.container.NetworkSettings.Networks {
		status.Addresses[name] = strings.TrimSpace(network.IPAddress + " " + network.GlobalIPv6Address)
	}
	for _, m := range o.container.Mounts {
		status.Mounts[m.Destination] = strings.TrimSpace(m.Type + " " + cmp.Or(m.Name, m.Source))
		if !m.RW {
			status.Mounts[m.Destination] += " (read-only)"
		}
	}
	return status, nil
}

// exitCodeOf is nil for a container that runs or has never tried to, where the engine says 0.
func exitCodeOf(state *engine.State) *int {
	if state.Status == stateRunning || state.Status == statePaused || state.Status == "created" && state.ExitCode == 0 {
		return nil
	}
	return &state.ExitCode
}

type members = map[string]jsontext.Value

// record returns the engine's own record of an object, less what the caller may not see.
func (s session) record(ctx context.Context, kind, id string) (jsontext.Value, error) {
	path := "/" + kind + "/" + id
	if kind == kindContainers || kind == kindImages {
		path += "/json"
	}
	var record members
	if err := s.Get(ctx, path, nil, &record); err != nil {
		return nil, err
	}
	err := cmp.Or(edit(record, "Config", s.hideEnvironment), edit(record, "ContainerConfig", s.hideEnvironment))
	if err == nil && kind == kindNetworks {
		err = edit(record, "Containers", s.dropOthers)
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(record, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
}

// edit changes one member of a JSON object, if it is there.
func edit[T any](object members, name string, change func(T) error) error {
	if object[name] == nil || object[name].Kind() == 'n' {
		return nil
	}
	var value T
	err := json.Unmarshal(object[name], &value, jsontext.AllowInvalidUTF8(true))
	if err == nil {
		err = change(value)
	}
	if err == nil {
		object[name], err = json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	}
	return err
}

// hideEnvironment hides every value: containers get their secrets this way,
// under any name. Equal values still compare equal across hosts.
func (s session) hideEnvironment(config members) error {
	return edit(config, "Env", func(environment []string) error {
		for i, variable := range environment {
			if name, value, _ := strings.Cut(variable, "="); value != "" {
				environment[i] = name + "=" + s.call.Redactor.Secret(value)
			}
		}
		return nil
	})
}

// dropOthers removes from a network's endpoints the containers outside the grant.
func (s session) dropOthers(endpoints members) error {
	maps.DeleteFunc(endpoints, func(_ string, value jsontext.Value) bool {
		var endpoint struct{ Name string }
		return json.Unmarshal(value, &endpoint) != nil || !s.call.Limits.Allows(tool.Containers, endpoint.Name)
	})
	return nil
}
