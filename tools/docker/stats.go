package docker

import (
	"cmp"
	"context"
	"math"
	"net/url"
	"strings"
)

// Stats is a container's use of the host, counted as docker stats does. What
// the host does not account for is absent.
type Stats struct {
	CPUPercent  *float64 `json:"cpu_percent,omitzero" unit:"percent" doc:"of one core, over about a second"`
	Memory      *uint64  `json:"memory_bytes,omitzero" unit:"bytes" doc:"without the file cache that can be dropped"`
	MemoryLimit *uint64  `json:"memory_limit_bytes,omitzero" unit:"bytes" doc:"the host's memory where no limit is set"`
	NetReceived *uint64  `json:"network_received_bytes,omitzero" unit:"bytes"`
	NetSent     *uint64  `json:"network_sent_bytes,omitzero" unit:"bytes"`
	DiskRead    *uint64  `json:"disk_read_bytes,omitzero" unit:"bytes"`
	DiskWritten *uint64  `json:"disk_written_bytes,omitzero" unit:"bytes"`
	Tasks       uint64   `json:"tasks,omitzero" doc:"processes and threads"`
}

type cpuSample struct {
	Usage struct {
		Total float64 `json:"total_usage"`
	} `json:"cpu_usage"`
	System float64 `json:"system_cpu_usage"`
	Online float64 `json:"online_cpus"`
}

type statsSample struct {
	CPU    cpuSample `json:"cpu_stats"`
	Before cpuSample `json:"precpu_stats"`
	Memory struct {
		Usage uint64            `json:"usage"`
		Limit uint64            `json:"limit"`
		Stats map[string]uint64 `json:"stats"`
	} `json:"memory_stats"`
	Networks map[string]struct {
		Received uint64 `json:"rx_bytes"`
		Sent     uint64 `json:"tx_bytes"`
	} `json:"networks"`
	Disk struct {
		Bytes []struct {
			Op    string `json:"op"`
			Value uint64 `json:"value"`
		} `json:"io_service_bytes_recursive"`
	} `json:"blkio_stats"`
	Tasks struct {
		Current uint64 `json:"current"`
	} `json:"pids_stats"`
}

func (s session) stats(ctx context.Context, o *Object) (*Stats, error) {
	if err := o.mustRun(); err != nil && o.State != statePaused {
		return nil, err
	}
	var sample statsSample
	if err := s.Get(ctx, "/containers/"+o.fullID+"/stats", url.Values{"stream": {"false"}}, &sample); err != nil {
		return nil, err
	}
	stats := &Stats{Tasks: sample.Tasks.Current}
	if now, before := sample.CPU, sample.Before; before.System > 0 && now.System > before.System && now.Online > 0 {
		share := (now.Usage.Total - before.Usage.Total) / (now.System - before.System)
		stats.CPUPercent = new(math.Round(max(0, share)*now.Online*1000) / 10)
	}
	if m := sample.Memory; m.Usage > 0 {
		cache := cmp.Or(m.Stats["total_inactive_file"], m.Stats["inactive_file"]) // cgroup v1, v2
		stats.Memory, stats.MemoryLimit = new(m.Usage-min(cache, m.Usage)), &m.Limit
	}
	for _, network := range sample.Networks {
		count(&stats.NetReceived, network.Received)
		count(&stats.NetSent, network.Sent)
	}
	for _, entry := range sample.Disk.Bytes {
		switch strings.ToLower(entry.Op) {
		case "read":
			count(&stats.DiskRead, entry.Value)
		case "write":
			count(&stats.DiskWritten, entry.Value)
		}
	}
	return stats, nil
}

// count adds to a total that is unknown until then.
func count(total **uint64, n uint64) {
	if *total == nil {
		*total = new(uint64)
	}
	**total += n
}
