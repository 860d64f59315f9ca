package tool

import "testing"

func TestOnlyASlipGetsASuggestion(t *testing.T) {
	const none = "; choose from db, get, nginx, Cache"
	for name, want := range map[string]string{
		"web": none, "x": none, "db1": `; did you mean "db"?`, "gte": `; did you mean "get"?`,
		"ngnix": `; did you mean "nginx"?`, "CACHE": `; did you mean "Cache"?`,
	} {
		if got := Suggest(name, []string{"db", "get", "nginx", "Cache"}); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}
