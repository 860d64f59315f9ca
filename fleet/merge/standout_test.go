package merge

import (
	"testing"
	"time"

	"fleetmcp/tools/tool"
)

func TestHostsFarAboveTheMedianAreNamed(t *testing.T) {
	type gauge struct {
		Load int `json:"load" merge:"volatile" notable:"10"`
	}
	declared := tool.Define(tool.Spec[struct{}, gauge]{Name: "get_gauge", Effect: tool.Read})
	for want, loads := range map[string][]int{
		`{"min":5,"max":90,"max_host":"web-4","median":6,"stands_out":"web-[2,4]"}`: {5, 40, 6, 90, 5},
		`{"min":1,"max":9,"max_host":"web-3","median":1}`:                           {1, 1, 9},
		`{"min":400,"max":590,"max_host":"web-3","median":410}`:                     {400, 410, 590},
		`{"min":0,"max":10,"max_host":"web-1","median":0,"stands_out":"web-1"}`:     {10, 0},
		`{"min":0,"max":31,"max_host":"web-1","median":0,"stands_out":"web-[1-10]","stands_out_more":2}`: append(
			[]int{31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20}, make([]int, 13)...),
	} {
		got := merged(t, declared, "", numbered(len(loads), func(i int) any { return gauge{loads[i-1]} }))
		wantJSON(t, got.Groups[0].Result, `{"load":`+want+`}`)
	}
}

func TestHostsThatStandOutAreNamedInAnyRow(t *testing.T) {
	type service struct {
		Unit     string    `json:"unit" merge:"key"`
		PID      int       `json:"main_pid" merge:"volatile"`
		Restarts int       `json:"restarts" merge:"volatile"`
		Free     int       `json:"free" merge:"volatile"`
		Since    time.Time `json:"since" merge:"volatile"`
		State    string    `json:"state" merge:"volatile"`
	}
	type services struct {
		Services []service `json:"services" merge:"rows"`
	}
	declared := tool.Define(tool.Spec[struct{}, services]{Name: "list_services", Effect: tool.Read})
	start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	got := merged(t, declared, "", numbered(12, func(i int) any {
		s := service{"app", 100, 0, 1000 + i, start, "sleeping"}
		switch i {
		case 1:
			s.State, s.PID = "zombie", 90000
		case 3, 7:
			s.Restarts, s.Since = 40+i, start.Add(time.Hour)
		case 9:
			s.Free = 2
		}
		return services{[]service{s}}
	}))
	wantJSON(t, got.Rows, `[{"hosts":"web-[1-12]", "unit":"app", "main_pid":{"min":100, "max":90000},
		"restarts":{"min":0, "max":47, "median":0, "stands_out":"web-[3,7]"},
		"free":{"min":2, "max":1012, "median":1005, "stands_out_low":"web-9"},
		"since":{"min":"2026-01-01T00:00:00Z", "max":"2026-01-01T01:00:00Z", "median":"2026-01-01T00:00:00Z", "stands_out":"web-[3,7]"},
		"state":{"distinct":2, "examples":["sleeping", "zombie"], "stands_out":"web-1"}}]`)
}
