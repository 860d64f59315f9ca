//go:build hosts

package hosts

import (
	"slices"
	"strings"
	"testing"

	"fleetmcp/tools/docker"
)

// dockerLitter leaves something to prune of each kind, beside things that must stay.
const dockerLitter = `docker rm -f $(docker ps -aq)
docker volume create named
docker volume create $(printf 'a%.0s' {1..64})
docker volume create --label kept=1 $(printf 'b%.0s' {1..64})
docker run --rm --network none -v implicit:/srv box sh -c 'echo precious >/srv/file'
docker run --rm --network none -v $(printf 'c%.0s' {1..64}):/srv box sh -c 'echo precious >/srv/file'
docker rm $(docker create -v /srv -v /etc box true)
docker network create idle
docker network create wanted

build() { printf 'FROM box\nLABEL step=%s\nLABEL last=1\n' $1 | DOCKER_BUILDKIT=0 docker build -q "${@:2}" -; }
build 1 -t app:1
build 2
build 3 -t app:3
docker run -d --name serving --network none --stop-signal KILL -v /srv app:3 sleep 1000
build 4 -t app:3
box resting 'exec sleep 1000'; docker pause resting
box ended true; docker wait ended
docker create --name waiting --network wanted -v /srv box true

printf 'FROM box\nRUN echo a >/a\n' | DOCKER_BUILDKIT=1 docker build -q --network none -t cached -
docker rmi cached

# What the engine tells of a volume must hold when it reads that back from its disk.
systemctl restart docker
docker start serving resting; docker pause resting`

func dockerPruned(r docker.PruneResult) []string {
	return dockerColumn(r.Removed, func(u docker.Unused) string { return u.Name })
}

func (f dockerFleet) testPrune(t *testing.T) {
	f.h.Run(t, dockerLitter)
	const precious = `docker volume ls -q | grep -Ex 'named|implicit|a{64}|b{64}|c{64}'
		docker images --format '{{.Repository}}:{{.Tag}} {{.ID}}' | grep -v none
		docker ps --format '{{.Names}} {{.State}} {{.Mounts}}'
		cat $(docker volume inspect -f {{.Mountpoint}} implicit)/file`
	kept := f.cli(t, precious)

	// An engine before API 1.42 marks no volume as anonymous, so there none may go.
	marked := 0
	if f.h.Run(t, `docker version -f {{.Server.APIVersion}}`) != "1.41" {
		marked = 1
	}
	volumes := dockerCall[docker.PruneResult](t, f, "prune_docker", `"kind":"volumes","dry_run":true`)
	isNamedAfterAHash := func(u docker.Unused) bool { return u.Name == strings.Repeat("c", 64) }
	if !slices.ContainsFunc(volumes.Unmarked, isNamedAfterAHash) || marked == 0 && (volumes.Count > 0 || len(volumes.Unmarked) < 3) {
		t.Errorf("of the volumes: %+v", volumes)
	}

	// The second round takes what only the stopped containers had used.
	for _, step := range []struct {
		kind, list string
		atLeast    int
	}{
		{"volumes", `docker volume ls -q`, 2 * marked},
		{"networks", `docker network ls --format {{.Name}}`, 1},
		{"images", `docker images -aq | sort -u`, 2},
		{"containers", `docker ps -a --format {{.Names}}`, 2},
		{"volumes", `docker volume ls -q`, marked},
		{"networks", `docker network ls --format {{.Name}}`, 1},
		{"build-cache", `docker system df -v --format '{{range .BuildCache}}{{println .ID}}{{end}}'`, 1},
	} {
		before := f.cli(t, step.list)
		planned := dockerPruned(dockerCall[docker.PruneResult](t, f, "prune_docker", `"kind":%q,"dry_run":true`, step.kind))
		wantSame(t, step.kind+" after a dry run", before, f.cli(t, step.list))
		removed := dockerPruned(dockerCall[docker.PruneResult](t, f, "prune_docker", `"kind":%q`, step.kind))
		after := f.cli(t, step.list)
		gone := slices.DeleteFunc(before, func(name string) bool { return slices.Contains(after, name) })
		if !slices.Equal(gone, planned) || !slices.Equal(gone, removed) {
			t.Errorf("of %s %q went; planned were %q, and reported %q", step.kind, gone, planned, removed)
		}
		wantSame(t, "what must stay after "+step.kind, kept, f.cli(t, precious))
		if len(gone) < step.atLeast {
			t.Errorf("of %s only %q went", step.kind, gone)
		}
	}
	dockerCall[docker.PruneResult](t, f, "prune_docker", `"kind":"volumes","unmarked":true`)
	wantSame(t, "the unused volumes once the unmarked have gone", []string{strings.Repeat("a", 64), strings.Repeat("b", 64), "implicit", "named"},
		f.cli(t, `docker volume ls -q -f dangling=true`))
	wantSame(t, "what docker still finds to prune", "", f.h.Run(t,
		`for kind in container image network builder; do docker $kind prune -f; done | grep -Ev '^(Total.*\s0B)?$' || true`))
}
