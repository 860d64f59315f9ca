package merge

import (
	"testing"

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
