package process

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
)

// ticksPerSecond is USER_HZ, which is 100 on every architecture that Go supports.
const ticksPerSecond = 100

// A stat is what /proc/PID/stat says of a process.
type stat struct {
	name                   string
	state                  byte
	ppid, nice, threads    int
	kernel                 bool
	cpuTicks, startTicks   int64
	virtualBytes, rssPages int64
}

var errBadStat = errors.New("a process's stat file is malformed")

// parseStat reads the fields that proc_pid_stat(5) numbers 2 to 24. The name
// may hold anything, brackets and spaces included, so it ends at the last ")".
func parseStat(line []byte) (stat, error) {
	open, end := bytes.IndexByte(line, '('), bytes.LastIndexByte(line, ')')
	if open < 0 || end < open || end+2 >= len(line) {
		return stat{}, errBadStat
	}
	var field [25]int64
	_, rest, _ := bytes.Cut(line[end+2:], []byte(" "))
	for i := 4; i < len(field); i++ {
		var word []byte
		var err error
		word, rest, _ = bytes.Cut(rest, []byte(" "))
		if field[i], err = strconv.ParseInt(string(word), 10, 64); err != nil {
			return stat{}, errBadStat
		}
	}
	const kernelThread = 0x00200000 // PF_KTHREAD
	return stat{
		name: string(line[open+1 : end]), state: line[end+2],
		ppid: int(field[4]), kernel: field[9]&kernelThread != 0,
		cpuTicks: field[14] + field[15], nice: int(field[19]), threads: int(field[20]),
		startTicks: field[22], virtualBytes: field[23], rssPages: field[24],
	}, nil
}

func (s stat) stateName() string {
	switch s.state {
	case 'R':
		return "running"
	case 'S':
		return "sleeping"
	case 'D':
		return "blocked"
	case 'Z', 'X':
		return "zombie"
	case 'T', 't':
		return "stopped"
	case 'I', 'P':
		return "idle"
	}
	return string(s.state)
}

// splitNul splits the contents of cmdline or environ. A process that renames
// itself pads the rest of the space, which is dropped.
func splitNul(b []byte) []string {
	if b = bytes.TrimRight(b, "\x00"); len(b) == 0 {
		return nil
	}
	return strings.Split(string(b), "\x00")
}
