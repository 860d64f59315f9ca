package docker

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"fleetmcp/tools/docker/engine"
	"fleetmcp/tools/tool"
)

// sizeTime bounds the wait for sizes, for which the engine walks whole trees.
const sizeTime = 5 * time.Second

// measure asks for sizes. Without an answer in time they stay unknown.
func (s session) measure(ctx context.Context, path string, query url.Values, sizes any) {
	ctx, cancel := context.WithTimeout(ctx, sizeTime)
	defer cancel()
	_ = s.Get(ctx, path, query, sizes)
}

func (s session) remover(kind, id string) func(context.Context) error {
	return func(ctx context.Context) error { return s.Do(ctx, removal(kind, id), nil) }
}

func (s session) unusedContainers(ctx context.Context) (unused []Unused, err error) {
	containers, err := s.Containers(ctx, true)
	if err != nil {
		return nil, err
	}
	var measured []engine.Container
	s.measure(ctx, "/containers/json", url.Values{"all": {"true"}, "size": {"true"}, "filters": engine.Filter("status", stateExited)}, &measured)
	sizes := make(map[string]*int64)
	for i := range measured {
		sizes[measured[i].ID] = measured[i].SizeRw
	}
	for i := range containers {
		c := &containers[i]
		if (c.State == stateExited || c.State == "created" || c.State == "dead") && s.mayPrune(c.Name()) {
			unused = append(unused, Unused{Name: c.Name(), SizeBytes: sizes[c.ID], remove: s.remover(kindContainers, c.ID)})
		}
	}
	return unused, nil
}

// mayPrune keeps pruning from being a way around a grant's list of containers.
// A grant that has no such list is limited by its kinds alone.
func (s session) mayPrune(container string) bool {
	return !slices.ContainsFunc(s.call.Limits.Grants, func(grant tool.Limit) bool {
		return grant.Has(tool.Containers) && !tool.Limits{Grants: []tool.Limit{grant}}.Allows(tool.Containers, container)
	})
}

func (s session) unusedImages(ctx context.Context) ([]Unused, error) {
	images, err := s.Images(ctx, true)
	if err != nil {
		return nil, err
	}
	containers, err := s.Containers(ctx, true)
	if err != nil {
		return nil, err
	}
	users := usersOf(kindImages, containers)
	layers := make([]layer, len(images))
	for i := range images {
		image, id := &images[i], bareID(images[i].ID)
		layers[i] = layer{
			Unused: Unused{Name: shorten(id), SizeBytes: &image.Size, remove: func(ctx context.Context) error { return s.removeImage(ctx, image.ID) }},
			id:     id, parents: []string{bareID(image.ParentID)},
			needed: len(image.Tags()) > 0 || len(users[id]) > 0 || inSeveralRepositories(image),
		}
	}
	return unneeded(layers), nil
}

// inSeveralRepositories tells the images that the engine removes only by force.
func inSeveralRepositories(image *engine.Image) bool {
	return slices.ContainsFunc(image.RepoDigests, func(digest string) bool {
		repository, _, _ := strings.Cut(digest, "@")
		return !strings.HasPrefix(image.RepoDigests[0], repository+"@")
	})
}

// removeImage looks again first, since the engine would remove an image along
// with a tag that it has just been given.
func (s session) removeImage(ctx context.Context, id string) error {
	var now struct{ RepoTags []string }
	if err := s.Get(ctx, "/images/"+id+"/json", nil, &now); engine.Is(err, engine.CodeNotFound) {
		return nil // Podman takes untagged parents along
	} else if err != nil {
		return err
	}
	if len(now.RepoTags) > 0 {
		return errors.New("it has been tagged meanwhile")
	}
	request := removal(kindImages, id)
	request.Query = url.Values{"noprune": {"true"}}
	return s.Do(ctx, request, nil)
}

func (s session) unusedVolumes(ctx context.Context) (unused []Unused, err error) {
	volumes, err := s.objects(ctx, kindVolumes, true)
	volumes = slices.DeleteFunc(volumes, func(v Object) bool { return !v.Anonymous && !v.unmarked || *v.Users > 0 })
	if err != nil || len(volumes) == 0 {
		return nil, err
	}
	var measured struct{ Volumes []engine.Volume }
	s.measure(ctx, "/system/df", url.Values{"type": {"volume"}}, &measured)
	sizes := make(map[string]*int64)
	for _, v := range measured.Volumes {
		if v.UsageData != nil && v.UsageData.Size >= 0 {
			sizes[v.Name] = &v.UsageData.Size
		}
	}
	for i := range volumes {
		name := volumes[i].Name
		unused = append(unused, Unused{Name: name, SizeBytes: sizes[name], unmarked: volumes[i].unmarked, remove: s.remover(kindVolumes, name)})
	}
	return unused, nil
}

// unusedNetworks spares the networks of stopped containers too, which could
// not start again without them.
func (s session) unusedNetworks(ctx context.Context) (unused []Unused, err error) {
	networks, err := s.objects(ctx, kindNetworks, true)
	if err != nil {
		return nil, err
	}
	for i := range networks {
		n := &networks[i]
		if *n.Users > 0 || slices.Contains([]string{"bridge", "host", "none", "podman"}, n.Name) {
			continue
		}
		// A swarm's endpoints belong to no container.
		var details engine.Network
		if err := s.Get(ctx, "/networks/"+n.fullID, nil, &details); err != nil {
			return nil, err
		}
		if len(details.Containers) == 0 && details.Scope == "local" && !details.ConfigOnly {
			unused = append(unused, Unused{Name: n.Name, remove: s.remover(kindNetworks, n.fullID)})
		}
	}
	return unused, nil
}

// unusedCache is what "docker builder prune" removes: the records that no
// build or image uses, other than the builder's own.
func (s session) unusedCache(ctx context.Context) ([]Unused, error) {
	var usage struct {
		BuildCache []struct {
			ID, Type, Parent string
			Parents          []string
			Misspelt         []string `json:" Parents"` // as several releases send it
			InUse, Shared    bool
			Size             int64
		}
	}
	if err := s.Get(ctx, "/system/df", url.Values{"type": {kindBuildCache}}, &usage); err != nil {
		return nil, err
	}
	var layers []layer
	for _, r := range usage.BuildCache {
		layers = append(layers, layer{
			Unused: Unused{Name: r.ID, SizeBytes: &r.Size, remove: func(ctx context.Context) error { return s.removeCache(ctx, r.ID) }},
			id:     r.ID, parents: slices.Concat(r.Parents, r.Misspelt, []string{r.Parent}),
			needed: r.InUse || r.Shared || r.Type == "internal" || r.Type == "frontend",
		})
	}
	return unneeded(layers), nil
}

func (s session) removeCache(ctx context.Context, id string) error {
	var report struct{ CachesDeleted []string }
	err := s.Do(ctx, engine.Request{Method: http.MethodPost, Path: "/build/prune", Query: url.Values{"filters": engine.Filter("id", id)}}, &report)
	if err == nil && len(report.CachesDeleted) == 0 {
		return errors.New("the builder still needs it")
	}
	return err
}
