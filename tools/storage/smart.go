package storage

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/errgroup"
)

// SMART is a drive's own account of its health.
type SMART struct {
	Temperature  *int64 `json:"temperature_celsius,omitzero" merge:"volatile"`
	PowerOnHours *int64 `json:"power_on_hours,omitzero" merge:"volatile"`
	Reallocated  *int64 `json:"reallocated_sectors,omitzero"`
	Pending      *int64 `json:"pending_sectors,omitzero"`
	MediaErrors  *int64 `json:"media_errors,omitzero"`
	WornPercent  *int64 `json:"worn_percent,omitzero" merge:"volatile" unit:"percent"`
	Unknown      string `json:"unknown,omitzero" doc:"why there is no verdict"`
}

// askSMART asks the drives side by side, and leaves a sleeping one asleep. It
// stops before the call's own deadline, so a dying drive costs only its own verdict.
func askSMART(ctx context.Context, disks []*Disk) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	var drives errgroup.Group
	drives.SetLimit(8)
	for _, d := range disks {
		if d.Type != "disk" {
			continue
		}
		drives.Go(func() error {
			cmd := exec.CommandContext(ctx, "smartctl", "--json=c", "--nocheck=standby", "--health", "--attributes", "/dev/"+d.Name)
			report, err := cmd.Output() // the exit code is a set of flags, which the report repeats
			switch d.Health, d.SMART = parseSMART(report); {
			case errors.Is(err, exec.ErrNotFound):
				d.SMART.Unknown = "smartctl is not installed; it is in the package smartmontools"
			case d.Health == "unknown" && ctx.Err() != nil:
				d.SMART.Unknown = "the drive did not answer in time"
			}
			return nil
		})
	}
	_ = drives.Wait() // each failure is in its row
}

func parseSMART(text []byte) (health string, s *SMART) {
	var report struct {
		Smartctl struct {
			Messages []struct{ String string }
		}
		SmartStatus struct{ Passed *bool }
		Temperature struct{ Current *int64 }
		PowerOnTime struct{ Hours *int64 }
		ATA         struct {
			Table []struct {
				ID  int
				Raw struct{ Value *int64 }
			}
		} `json:"ata_smart_attributes"`
		NVMe    struct{ PercentageUsed, MediaErrors *int64 } `json:"nvme_smart_health_information_log"`
		Defects *int64                                       `json:"scsi_grown_defect_list"`
	}
	if json.Unmarshal(text, &report, json.MatchCaseInsensitiveNames(true)) != nil {
		return "unknown", &SMART{Unknown: "smartctl gave no report; version 7 or later is needed"}
	}
	s = &SMART{
		Temperature: report.Temperature.Current, PowerOnHours: report.PowerOnTime.Hours,
		Reallocated: report.Defects, MediaErrors: report.NVMe.MediaErrors, WornPercent: report.NVMe.PercentageUsed,
	}
	for _, attribute := range report.ATA.Table {
		switch attribute.ID {
		case 5:
			s.Reallocated = attribute.Raw.Value
		case 197:
			s.Pending = attribute.Raw.Value
		}
	}
	switch passed := report.SmartStatus.Passed; {
	case passed != nil && *passed:
		return "passed", s
	case passed != nil:
		return "failed", s
	}
	reasons := []string{"the drive gave no verdict"}
	for _, m := range report.Smartctl.Messages {
		reasons = append(reasons, m.String)
	}
	s.Unknown = strings.Join(reasons, "; ")
	return "unknown", s
}
