package docker

import (
	"context"
	"net/http"
	"time"

	"fleetmcp/tools/docker/engine"
	"fleetmcp/tools/tool"
)

const (
	// settleTime is how long a started container is watched.
	settleTime = time.Second
	pollTime   = 50 * time.Millisecond
)

var manageContainer = tool.Define(tool.Spec[manageArgs, ManageResult]{
	Name:  "manage_container",
	Title: "Start, stop or remove a container",
	Doc: "Changes one container's state. A start is watched for a second, and fails with the last log lines if the container does. " +
		"remove refuses a running container and keeps its volumes.",
	Effect: tool.Destroy,
	EffectOf: func(a manageArgs) tool.Effect {
		if a.Action == "remove" || a.Action == "kill" {
			return tool.Destroy
		}
		return tool.Change
	},
	Commands: []string{
		"start docker CONTAINER action=start", "stop docker CONTAINER action=stop", "restart docker CONTAINER action=restart",
		"kill docker CONTAINER action=kill", "pause docker CONTAINER action=pause", "unpause docker CONTAINER action=unpause",
		"delete docker CONTAINER action=remove",
	},
	Limit:   tool.Containers,
	Touches: func(a manageArgs) tool.Targets { return a.Container.targets() },
	// A container sets its own grace for stopping, and databases take minutes.
	Timeout: func(manageArgs) time.Duration { return 5 * time.Minute },
	Run:     connected(session.manage),
})

type manageArgs struct {
	Container containerName `json:"container" complete:"list_docker.name"`
	Action    string        `json:"action" enum:"start,stop,restart,kill,pause,unpause,remove"`
}

// ManageResult is the result of manage_container.
type ManageResult struct {
	Container string `json:"container"`
	ID        string `json:"id" merge:"volatile"`
	Action    string `json:"action"`
	Before    string `json:"previous_state"`
	State     string `json:"state" doc:"afterwards; removed if it is gone"`
	ExitCode  *int   `json:"exit_code,omitzero" doc:"if it no longer runs"`
	Problem   string `json:"problem,omitzero" doc:"why a start counts as failed"`
	LastLines string `json:"last_lines,omitzero" merge:"text" redact:"done" doc:"of the log, after a failed start"`
}

// Failed reports whether a start did not last.
func (r ManageResult) Failed() bool { return r.Problem != "" }

func (s session) manage(ctx context.Context, a manageArgs) (ManageResult, error) {
	o, err := s.container(ctx, a.Container)
	if err != nil {
		return ManageResult{}, err
	}
	result := ManageResult{Container: o.Name, ID: o.ID, Action: a.Action, Before: o.State, State: o.State}
	request := engine.Request{Method: http.MethodPost, Path: "/containers/" + o.fullID + "/" + a.Action}
	alive := o.State == stateRunning || o.State == statePaused || o.State == stateRestarting
	switch {
	case a.Action == "pause" && o.State == statePaused, (a.Action == "unpause" || a.Action == "start") && o.State == stateRunning:
		return result, nil
	case (a.Action == "pause" || a.Action == "unpause" || a.Action == "kill") && !alive:
		return result, o.mustRun()
	case a.Action == "remove" && alive:
		return result, tool.Failed("container_running", "container %s is %s: stop it first", o.Name, o.State)
	case a.Action == "remove":
		request = removal(kindContainers, o.fullID)
	}
	if err := s.Do(ctx, request, nil); err != nil {
		return result, err
	}
	return result, s.observe(ctx, o, &result)
}

// removal is never forced, and leaves a container's volumes.
func removal(kind, id string) engine.Request {
	return engine.Request{Method: http.MethodDelete, Path: "/" + kind + "/" + id}
}

// observe records the state that an action led to, and watches a start.
func (s session) observe(ctx context.Context, o *Object, result *ManageResult) error {
	started := result.Action == "start" || result.Action == "restart"
	for deadline := time.Now().Add(settleTime); ; time.Sleep(pollTime) {
		d, err := s.Inspect(ctx, o.fullID)
		if engine.Is(err, engine.CodeNotFound) {
			if result.State, result.ExitCode = stateRemoved, nil; started {
				result.Problem = "the container ended just after it started and has removed itself, with its exit code and log"
			}
			return nil
		} else if err != nil {
			return err
		}
		result.State, result.ExitCode = d.State.Status, exitCodeOf(&d.State)
		switch {
		case !started:
			return nil
		case d.State.Status == stateRestarting || d.RestartCount > 0:
			result.Problem = "the container ended just after it started, and its restart policy keeps starting it"
		case result.ExitCode != nil && *result.ExitCode != 0:
			result.Problem = "the container failed just after it started"
		case result.ExitCode != nil || time.Now().After(deadline):
			return nil
		default:
			continue
		}
		// The verdict stands even where the log driver cannot be read.
		if log, err := s.searchLog(ctx, o, d.Config.Tty, logsArgs{Lines: 10, Stream: "both"}); err == nil {
			result.LastLines = *log.Content
		}
		return nil
	}
}
