package machine

import (
	"bufio"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Percent returns part as a percentage of whole, to one decimal.
func Percent[N int64 | uint64 | float64](part, whole N) float64 {
	if whole == 0 {
		return 0
	}
	return math.Round(float64(part)/float64(whole)*1000) / 10
}

func readKernel() (*Kernel, error) {
	var u unix.Utsname
	if err := unix.Uname(&u); err != nil {
		return nil, err
	}
	text := unix.ByteSliceToString
	return &Kernel{Name: text(u.Sysname[:]), Release: text(u.Release[:]), Version: text(u.Version[:]), Arch: text(u.Machine[:])}, nil
}

func readUptime() (*Uptime, error) {
	up, err := SinceBoot()
	if err != nil {
		return nil, err
	}
	return &Uptime{Seconds: int64(up.Seconds()), BootedAt: time.Now().Add(-up).UTC().Truncate(time.Second)}, nil
}

func readCPU(root string) (*CPU, error) {
	var cpu CPU
	online := Attribute(root, "sys/devices/system/cpu/online") // such as 0-3,8
	for span := range strings.SplitSeq(online, ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, err1 := strconv.Atoi(from)
		last, err2 := strconv.Atoi(to)
		if err1 != nil || err2 != nil {
			return nil, fmt.Errorf("/sys/devices/system/cpu/online reads %q", online)
		}
		cpu.Count += last - first + 1
	}
	// Only the first processor is read: the kernel takes time over each.
	info, err := os.Open(filepath.Join(root, "proc/cpuinfo"))
	if err != nil {
		return &cpu, nil
	}
	defer info.Close()
	for lines := bufio.NewScanner(info); cpu.Model == "" && lines.Scan() && lines.Text() != ""; {
		if name, value, _ := strings.Cut(lines.Text(), ":"); strings.TrimSpace(name) == "model name" {
			cpu.Model = strings.TrimSpace(value)
		}
	}
	return &cpu, nil
}

func readLoad() (*Load, error) {
	var l Load
	if _, err := fmt.Sscan(Attribute("/proc/loadavg"), &l.One, &l.Five, &l.Fifteen); err != nil {
		return nil, errors.New("/proc/loadavg cannot be read")
	}
	return &l, nil
}

func readMemory() (*Memory, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	m, err := proc.Meminfo()
	if err != nil {
		return nil, err
	}
	if m.MemTotalBytes == nil || m.MemAvailableBytes == nil || m.SwapTotalBytes == nil || m.SwapFreeBytes == nil {
		return nil, errors.New("/proc/meminfo is incomplete")
	}
	total, available := *m.MemTotalBytes, *m.MemAvailableBytes
	return &Memory{
		Total: total, Available: available, UsedPercent: Percent(total-min(available, total), total),
		SwapTotal: *m.SwapTotalBytes, SwapUsed: *m.SwapTotalBytes - *m.SwapFreeBytes,
	}, nil
}

func readPressure() (*Pressure, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	var p Pressure
	for resource, into := range map[string]*float64{"cpu": &p.CPU, "memory": &p.Memory, "io": &p.IO} {
		stalls, err := proc.PSIStatsForResource(resource)
		if err != nil || stalls.Some == nil {
			return nil, errors.New("this kernel does not report pressure; some need the boot option psi=1")
		}
		*into = stalls.Some.Avg60
	}
	return &p, nil
}
