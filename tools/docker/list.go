package docker

import (
	"context"
	"net/url"
	"strings"

	"fleetmcp/tools/docker/engine"
	"fleetmcp/tools/tool"
)

var listDocker = tool.Define(tool.Spec[listArgs, ListResult]{
	Name:   "list_docker",
	Title:  "List Docker objects",
	Doc:    "Lists running containers, or images, volumes or networks. For one object's details use inspect_docker.",
	Effect: tool.Read,
	Commands: []string{
		"get docker containers [NAME] kind=containers", "get docker images [NAME] kind=images",
		"get docker volumes [NAME] kind=volumes", "get docker networks [NAME] kind=networks",
	},
	Limit: tool.Containers,
	Sort:  "name",
	Run:   connected(session.list),
})

type listArgs struct {
	Kind  string        `json:"kind,omitzero" enum:"containers,images,volumes,networks" default:"containers"`
	All   bool          `json:"all,omitzero" doc:"stopped containers and intermediate images too"`
	Name  tool.Wildcard `json:"name,omitzero" doc:"part of the name, or a glob"`
	State string        `json:"state,omitzero" enum:"created,running,paused,restarting,removing,exited,dead"`
	tool.ListArgs
}

// Validate refuses a filter that could only give an empty list.
func (a listArgs) Validate() error {
	if a.State != "" && a.Kind != kindContainers {
		return tool.Invalid("invalid_state", "%s have no state: leave it out, or list containers", a.Kind)
	}
	return nil
}

// ListResult is the result of list_docker.
type ListResult struct {
	Kind    string   `json:"kind"`
	Objects []Object `json:"objects" merge:"rows"`
	tool.Page
}

func (s session) list(ctx context.Context, a listArgs) (ListResult, error) {
	// Whoever asks about states does not mean only the running ones.
	query := s.call.Query()
	all := a.All || a.Kind == kindContainers && (a.State != "" || query.Selects("state") || query.Selects("exit_code"))
	objects, err := s.objects(ctx, a.Kind, all)
	if err == nil && s.Podman && a.Kind == kindContainers {
		err = s.addHealth(ctx, objects)
	}
	if err != nil {
		return ListResult{}, err
	}
	rows := tool.NewRows[Object](s.call)
	for i := range objects {
		o := &objects[i]
		if o.allowed && (a.State == "" || o.State == a.State) && (strings.Contains(o.Name, string(a.Name)) || a.Name.Matches(o.Name)) {
			rows.Add(o)
		}
	}
	result := ListResult{Kind: a.Kind}
	result.Objects, result.Page = rows.Page()
	return result, nil
}

// addHealth asks for what Podman's list leaves out.
func (s session) addHealth(ctx context.Context, containers []Object) error {
	healthOf := make(map[string]string)
	for _, health := range []string{"starting", "healthy", "unhealthy"} {
		var found []engine.Container
		if err := s.Get(ctx, "/containers/json", url.Values{"filters": engine.Filter("health", health)}, &found); err != nil {
			return err
		}
		for i := range found {
			healthOf[found[i].ID] = health
		}
	}
	for i := range containers {
		containers[i].Health = healthOf[containers[i].fullID]
	}
	return nil
}
