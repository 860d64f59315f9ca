package docker

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"fleetmcp/tools/docker/engine"
	"fleetmcp/tools/tool"
)

const (
	kindContainers = "containers"
	kindImages     = "images"
	kindVolumes    = "volumes"
	kindNetworks   = "networks"
	kindBuildCache = "build-cache"

	stateRunning    = "running"
	statePaused     = "paused"
	stateRestarting = "restarting"
	stateExited     = "exited"
	stateRemoved    = "removed"
)

// Object is a container, an image under one of its tags, a volume or a network.
type Object struct {
	Name      string    `json:"name" merge:"key" doc:"for an image, a tag, or its id if it has none"`
	ID        string    `json:"id,omitzero" merge:"volatile" table:"wide" doc:"of a container or network"`
	Image     string    `json:"image,omitzero"`
	ImageID   string    `json:"image_id,omitzero" table:"wide" doc:"tells hosts apart that have different images under one tag"`
	State     string    `json:"state,omitzero" enum:"created,running,paused,restarting,removing,exited,dead"`
	Health    string    `json:"health,omitzero" table:"wide" enum:"starting,healthy,unhealthy" doc:"where there is a health check"`
	ExitCode  *int      `json:"exit_code,omitzero" table:"wide"`
	Status    string    `json:"status,omitzero" merge:"volatile" doc:"as docker ps says it"`
	Project   string    `json:"project,omitzero" table:"wide" doc:"its Compose project"`
	Driver    string    `json:"driver,omitzero"`
	Anonymous bool      `json:"anonymous,omitzero" doc:"a volume that the engine marks as named by nobody"`
	Subnets   []string  `json:"subnets,omitempty"`
	SizeBytes *int64    `json:"size_bytes,omitzero" unit:"bytes" alias:"size" doc:"of an image, with the layers that it shares"`
	Users     *int      `json:"containers,omitzero" doc:"how many containers use it, stopped ones too"`
	Created   time.Time `json:"created_utc,omitzero" merge:"volatile" table:"wide" alias:"created"`
	Ports     []string  `json:"ports,omitempty"`

	fullID    string
	aliases   []string
	allowed   bool              // by the call's limits
	unmarked  bool              // a volume that may be anonymous
	container *engine.Container // nil for the other kinds
}

// objects lists everything of one kind. With all it has stopped containers
// and the steps of image builds too.
func (s session) objects(ctx context.Context, kind string, all bool) ([]Object, error) {
	containers, err := s.Containers(ctx, all || kind != kindContainers)
	if err != nil {
		return nil, err
	}
	var objects []Object
	switch kind {
	case kindContainers:
		objects = make([]Object, len(containers))
		for i := range containers {
			objects[i] = containerObject(&containers[i])
			objects[i].allowed = s.call.Limits.Allows(tool.Containers, objects[i].Name)
		}
		return objects, nil
	case kindImages:
		objects, err = s.imageObjects(ctx, all)
	case kindVolumes:
		objects, err = s.volumeObjects(ctx)
	case kindNetworks:
		objects, err = s.networkObjects(ctx)
	}
	// A grant for some containers extends to what those use.
	users := usersOf(kind, containers)
	for i := range objects {
		o := &objects[i]
		names := users[o.fullID]
		if kind == kindNetworks {
			names = slices.Concat(names, users[o.Name])
		}
		o.Users = new(len(names))
		o.allowed = s.call.Limits.Unlimited(tool.Containers) ||
			slices.ContainsFunc(names, func(name string) bool { return s.call.Limits.Allows(tool.Containers, name) })
	}
	return objects, err
}

// usersOf maps the ids of images, volumes or networks to the names of their
// containers. One that has never run knows its networks only by name.
func usersOf(kind string, containers []engine.Container) map[string][]string {
	users := make(map[string][]string)
	for i := range containers {
		c := &containers[i]
		use := func(id string) { users[id] = append(users[id], c.Name()) }
		switch kind {
		case kindImages:
			use(bareID(c.ImageID))
		case kindVolumes:
			for _, mount := range c.Mounts {
				use(mount.Name)
			}
		case kindNetworks:
			for name, network := range c.NetworkSettings.Networks {
				use(cmp.Or(network.NetworkID, name))
			}
		}
	}
	return users
}

func bareID(id string) string { return strings.TrimPrefix(id, "sha256:") }

func containerObject(c *engine.Container) Object {
	o := Object{
		Name: c.Name(), ID: shorten(c.ID), Image: c.Image, ImageID: shorten(c.ImageID), State: c.State, Status: c.Status,
		Project: c.Labels["com.docker.compose.project"], Created: time.Unix(c.Created, 0).UTC(), Ports: portsOf(c),
		fullID: c.ID, container: c,
	}
	if bareID(c.Image) == bareID(c.ImageID) {
		o.Image = o.ImageID // its tag has moved on
	}
	// The list has these only in its prose: "Exited (1) 2 days ago", "Up 3 hours (health: starting)".
	_, remark, _ := strings.Cut(c.Status, "(")
	remark, _, _ = strings.Cut(strings.TrimPrefix(remark, "health: "), ")")
	if code, err := strconv.Atoi(remark); err == nil {
		o.ExitCode = &code
	} else if remark == "healthy" || remark == "unhealthy" || remark == "starting" {
		o.Health = remark
	}
	return o
}

func portsOf(c *engine.Container) []string {
	var ports []string
	for _, p := range c.Ports {
		port := fmt.Sprintf("%d/%s", p.PrivatePort, p.Type)
		if p.PublicPort != 0 {
			port = net.JoinHostPort(cmp.Or(p.IP, "0.0.0.0"), strconv.Itoa(p.PublicPort)) + "->" + port
		}
		ports = append(ports, port)
	}
	slices.Sort(ports) // the engine's order changes from call to call
	return ports
}

func (s session) imageObjects(ctx context.Context, all bool) ([]Object, error) {
	images, err := s.Images(ctx, all)
	var objects []Object
	for _, image := range images {
		o := Object{
			Name: shorten(image.ID), ImageID: shorten(image.ID), SizeBytes: &image.Size, Created: time.Unix(image.Created, 0).UTC(),
			fullID: bareID(image.ID), aliases: image.RepoDigests,
		}
		tags := image.Tags()
		if len(tags) == 0 {
			objects = append(objects, o)
		}
		for _, tag := range tags {
			// Podman spells out the registry that Docker leaves unsaid.
			short := strings.TrimPrefix(strings.TrimPrefix(strings.TrimPrefix(tag, "localhost/"), "docker.io/"), "library/")
			o.Name = tag
			o.aliases = append([]string{short, strings.TrimSuffix(short, ":latest"), strings.TrimSuffix(tag, ":latest")}, image.RepoDigests...)
			objects = append(objects, o)
		}
	}
	return objects, err
}

func (s session) volumeObjects(ctx context.Context) ([]Object, error) {
	volumes, err := s.Volumes(ctx)
	var objects []Object
	for _, v := range volumes {
		o := Object{Name: v.Name, Driver: v.Driver, Created: v.CreatedAt.UTC(), fullID: v.Name}
		o.Anonymous, o.unmarked = s.anonymity(&v)
		objects = append(objects, o)
	}
	return objects, err
}

// anonymity reports whether the engine says that it made up a volume's name,
// which it does since API 1.42. A volume that was made before is only unmarked:
// its record is that of one which "docker run -v" named after a SHA-256.
func (s session) anonymity(v *engine.Volume) (anonymous, unmarked bool) {
	const randomName = 64
	if s.Podman {
		return v.Anonymous, false
	}
	if len(v.Name) != randomName || !isHex(v.Name) {
		return false, false
	}
	_, anonymous = v.Labels["com.docker.volume.anonymous"]
	return anonymous, v.Driver == "local" && len(v.Options) == 0 && v.Labels == nil
}

func (s session) networkObjects(ctx context.Context) ([]Object, error) {
	networks, err := s.Networks(ctx)
	var objects []Object
	for _, n := range networks {
		o := Object{Name: n.Name, ID: shorten(n.ID), Driver: n.Driver, Created: n.Created.UTC().Truncate(time.Second), fullID: n.ID}
		for _, config := range n.IPAM.Config {
			o.Subnets = append(o.Subnets, config.Subnet)
		}
		objects = append(objects, o)
	}
	return objects, err
}
