//go:build bench

package bench

import (
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/sshauth/dial"
)

// BenchmarkDocker asks one real engine that runs 100 containers.
func BenchmarkDocker(b *testing.B) {
	f := testfleet.Start(b, 1, nil)
	h := f.Hosts[0]
	h.Run(b, `mkdir -p /box/bin; cp /bin/busybox /box/bin; chroot /box /bin/busybox --install -s /bin
		tar -C /box -c . | docker import - box
		seq 100 | xargs -P4 -I{} docker run -d --network none --name app-{} box sh -c 'seq 1000; exec sleep 1000'`)
	conns := []*dial.Conn{{Client: h.SSH(b)}}
	for _, job := range []struct {
		tool       string
		args       harness.Args
		line, want string
		goal       float64
	}{
		{"list_docker", harness.Args{}, "docker ps", "app-100", 2},
		{"inspect_docker", harness.Args{"name": "app-50", "view": "inspect"}, "docker inspect app-50", "running", 0},
		{"get_container_logs", harness.Args{"container": "app-50"}, "docker logs --tail 100 app-50", "1000", 0},
		{"exec_container", harness.Args{"container": "app-50", "argv": []string{"echo", "hello"}}, "docker exec app-50 echo hello", "hello", 0},
	} {
		job.args["run_as"] = "root"
		compare(job.tool+", among 100 containers", job.line+keptSSH, job.goal, call(b, f.Admin, job.tool, job.args, job.want), command(b, conns, job.line, job.want))
	}
}
