// Package docker is the tools for a host's containers, images, volumes and
// networks. They reach the engine through its socket as the call's account.
//
// A name is resolved here and never by the engine, which would take "db" for
// the start of some id. The grant is checked on the one object that it names,
// and every later request uses that object's full id.
package docker

import (
	"context"

	"fleetmcp/tools/docker/engine"
	"fleetmcp/tools/tool"
)

// Tools returns the area's tools.
func Tools() []*tool.Tool {
	return []*tool.Tool{listDocker, inspectDocker, getContainerLogs, manageContainer, execContainer, pruneDocker}
}

// ContainerNames maps the full id of each running container to its name,
// whatever the call's limits.
func ContainerNames(ctx context.Context, call *tool.Call) (map[string]string, error) {
	client, err := engine.Connect(ctx, call.Settings.DockerSocket)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	containers, err := client.Containers(ctx, false)
	if err != nil {
		return nil, err
	}
	names := make(map[string]string, len(containers))
	for i := range containers {
		names[containers[i].ID] = containers[i].Name()
	}
	return names, nil
}

// A session is one call's connection to the engine.
type session struct {
	*engine.Client
	call *tool.Call
}

// connected gives a tool's body a session.
func connected[A, R any](body func(session, context.Context, A) (R, error)) func(context.Context, *tool.Call, A) (R, error) {
	return func(ctx context.Context, call *tool.Call, args A) (result R, err error) {
		client, err := engine.Connect(ctx, call.Settings.DockerSocket)
		if err != nil {
			return result, err
		}
		defer client.Close()
		return body(session{client, call}, ctx, args)
	}
}
