package machine

import (
	"context"
	"os"
	"slices"
	"time"

	"fleetmcp/tools/tool"
)

var getSystem = tool.Define(tool.Spec[systemArgs, System]{
	Name:     "get_system",
	Title:    "Describe the system",
	Doc:      "Gives a host's OS, kernel, clock, uptime, CPUs, load, memory, pressure and whether it needs a reboot. To learn what is wrong, use diagnose_host.",
	Brief:    true,
	Effect:   tool.Read,
	Commands: []string{"get system [SECTIONS]"},
	Run: func(_ context.Context, _ *tool.Call, args systemArgs) (System, error) {
		return ReadSystem(args.Sections...), nil
	},
})

type systemArgs struct {
	Sections []string `json:"sections,omitzero" enum:"hostname,os,kernel,timezone,locale,uptime,cpu,load,memory,pressure,reboot" doc:"default all"`
}

// System is the result of get_system: the sections that were asked for.
type System struct {
	Hostname string            `json:"hostname,omitzero" merge:"volatile"`
	OS       *OS               `json:"os,omitzero"`
	Kernel   *Kernel           `json:"kernel,omitzero"`
	Timezone *Timezone         `json:"timezone,omitzero"`
	Locale   map[string]string `json:"locale,omitzero" doc:"the system's LANG and LC_ settings"`
	Uptime   *Uptime           `json:"uptime,omitzero"`
	CPU      *CPU              `json:"cpu,omitzero"`
	Load     *Load             `json:"load,omitzero"`
	Memory   *Memory           `json:"memory,omitzero"`
	Pressure *Pressure         `json:"pressure,omitzero" doc:"the share of the last minute in which some task waited for each resource"`
	Reboot   *Reboot           `json:"reboot,omitzero"`
	Unknown  map[string]string `json:"unknown,omitzero" doc:"why a section is missing"`
}

// OS is the distribution, from os-release.
type OS struct {
	Name     string `json:"name"`
	ID       string `json:"id"`
	Like     string `json:"like,omitzero" doc:"the distributions that it derives from"`
	Version  string `json:"version,omitzero" unit:"version"`
	Codename string `json:"codename,omitzero"`
}

// Kernel is what uname says.
type Kernel struct {
	Name    string `json:"name"`
	Release string `json:"release" unit:"version"`
	Version string `json:"version"`
	Arch    string `json:"arch"`
}

// Timezone is the host's zone and clock.
type Timezone struct {
	Name         string    `json:"name,omitzero"`
	Offset       string    `json:"utc_offset"`
	Now          time.Time `json:"now_utc" merge:"volatile"`
	Synchronized *bool     `json:"synchronized,omitzero" doc:"whether a time service keeps the clock right"`
}

// Uptime is the time since the kernel started.
type Uptime struct {
	Seconds  int64     `json:"seconds" merge:"volatile" unit:"seconds"`
	BootedAt time.Time `json:"booted_utc" merge:"volatile"`
}

// CPU describes the processors.
type CPU struct {
	Count int    `json:"count" doc:"logical CPUs that are online"`
	Model string `json:"model,omitzero"`
}

// Load is the load average.
type Load struct {
	One     float64 `json:"1m" merge:"volatile"`
	Five    float64 `json:"5m" merge:"volatile"`
	Fifteen float64 `json:"15m" merge:"volatile"`
}

// Memory is the use of RAM and swap. Even the totals are volatile, since like
// machines differ by what their firmware reserves.
type Memory struct {
	Total       uint64  `json:"total_bytes" merge:"volatile" unit:"bytes"`
	Available   uint64  `json:"available_bytes" merge:"volatile" unit:"bytes" doc:"what programs can still get without swapping"`
	UsedPercent float64 `json:"used_percent" merge:"volatile" unit:"percent" doc:"the share that is not available"`
	SwapTotal   uint64  `json:"swap_total_bytes" merge:"volatile" unit:"bytes"`
	SwapUsed    uint64  `json:"swap_used_bytes" merge:"volatile" unit:"bytes"`
}

// Pressure is the kernel's stall information.
type Pressure struct {
	CPU    float64 `json:"cpu_percent" merge:"volatile" unit:"percent"`
	Memory float64 `json:"memory_percent" merge:"volatile" unit:"percent"`
	IO     float64 `json:"io_percent" merge:"volatile" unit:"percent"`
}

// Reboot says whether an update waits for a reboot.
type Reboot struct {
	Required bool     `json:"required" doc:"a package has asked for one, or a kernel was installed since the boot"`
	For      []string `json:"for,omitzero" doc:"the packages or kernels"`
}

// ReadSystem reads the named sections, or all. One that cannot be read is
// explained in Unknown and does not cost the others.
func ReadSystem(sections ...string) (s System) {
	for _, section := range []struct {
		name string
		read func() error
	}{
		{"hostname", func() (err error) { s.Hostname, err = os.Hostname(); return }},
		{"os", func() (err error) { s.OS, err = readOS("/"); return }},
		{"kernel", func() (err error) { s.Kernel, err = readKernel(); return }},
		{"timezone", func() (err error) { s.Timezone, err = readTimezone("/", tool.Now()); return }},
		{"locale", func() (err error) { s.Locale, err = readLocale("/"); return }},
		{"uptime", func() (err error) { s.Uptime, err = readUptime(); return }},
		{"cpu", func() (err error) { s.CPU, err = readCPU("/"); return }},
		{"load", func() (err error) { s.Load, err = readLoad(); return }},
		{"memory", func() (err error) { s.Memory, err = readMemory(); return }},
		{"pressure", func() (err error) { s.Pressure, err = readPressure(); return }},
		{"reboot", func() (err error) { s.Reboot, err = readReboot("/"); return }},
	} {
		if len(sections) > 0 && !slices.Contains(sections, section.name) {
			continue
		}
		if err := section.read(); err != nil {
			if s.Unknown == nil {
				s.Unknown = map[string]string{}
			}
			s.Unknown[section.name] = err.Error()
		}
	}
	return s
}
