package engine

import (
	"context"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The types hold only the fields that the tools use, under the engine's names.

// Container is a row of the engine's list of containers.
type Container struct {
	ID              string `json:"Id"`
	Names           []string
	Image, ImageID  string
	State, Status   string
	Created         int64
	SizeRw          *int64
	Ports           []Port
	Labels          map[string]string
	Mounts          []Mount
	NetworkSettings NetworkSettings
}

// Name returns the container's own name. The others are links, as in /web/db.
func (c *Container) Name() string {
	for _, name := range c.Names {
		if name = strings.TrimPrefix(name, "/"); !strings.Contains(name, "/") {
			return name
		}
	}
	return c.ID
}

// Port is a port of a container, and where the host publishes it, if it does.
type Port struct {
	IP, Type                string
	PrivatePort, PublicPort int
}

// Mount is a volume or a folder in a container.
type Mount struct {
	Type, Name, Source, Destination string
	RW                              bool
}

// NetworkSettings holds a container's networks by name.
type NetworkSettings struct {
	Networks map[string]struct{ NetworkID, IPAddress, GlobalIPv6Address string }
}

// Details is what inspecting a container tells.
type Details struct {
	Path         string
	Args         []string
	RestartCount int
	State        State
	Config       struct{ Tty bool }
	HostConfig   struct{ RestartPolicy struct{ Name string } }
}

// State is how a container is, and how its last run ended.
type State struct {
	Status, Error         string
	OOMKilled             bool
	Pid, ExitCode         int
	StartedAt, FinishedAt time.Time
	Health                struct {
		Status string
		Log    []struct{ Output string }
	}
}

// Image is a row of the engine's list of images.
type Image struct {
	ID                    string `json:"Id"`
	ParentID              string `json:"ParentId"`
	RepoTags, RepoDigests []string
	Created, Size         int64
}

// Tags returns the image's tags, without the stand-in that old engines list for none.
func (i *Image) Tags() []string {
	return slices.DeleteFunc(slices.Clone(i.RepoTags), func(tag string) bool { return tag == "<none>:<none>" })
}

// Volume is a row of the engine's list of volumes.
type Volume struct {
	Name, Driver, Scope string
	CreatedAt           time.Time
	Labels, Options     map[string]string
	UsageData           *struct{ Size int64 }
	Anonymous           bool // only Podman tells
}

// Network is a row of the engine's list of networks. Only inspecting one fills Containers.
type Network struct {
	ID                  string `json:"Id"`
	Name, Driver, Scope string
	Created             time.Time
	ConfigOnly          bool
	IPAM                struct{ Config []struct{ Subnet string } }
	Containers          map[string]struct{}
}

// Containers lists the running containers, or all.
func (c *Client) Containers(ctx context.Context, all bool) (list []Container, err error) {
	err = c.Get(ctx, "/containers/json", url.Values{"all": {strconv.FormatBool(all)}}, &list)
	return list, err
}

// Inspect returns the details of the container with that full id.
func (c *Client) Inspect(ctx context.Context, id string) (details Details, err error) {
	err = c.Get(ctx, "/containers/"+id+"/json", nil, &details)
	return details, err
}

// Images lists the images, and with all the steps of their builds too.
func (c *Client) Images(ctx context.Context, all bool) (list []Image, err error) {
	err = c.Get(ctx, "/images/json", url.Values{"all": {strconv.FormatBool(all)}}, &list)
	return list, err
}

// Volumes lists the volumes.
func (c *Client) Volumes(ctx context.Context) (list []Volume, err error) {
	if c.Podman {
		err = c.Get(ctx, "/libpod/volumes/json", nil, &list)
		return list, err
	}
	var answer struct{ Volumes []Volume }
	err = c.Get(ctx, "/volumes", nil, &answer)
	return answer.Volumes, err
}

// Networks lists the networks.
func (c *Client) Networks(ctx context.Context) (list []Network, err error) {
	err = c.Get(ctx, "/networks", nil, &list)
	return list, err
}
