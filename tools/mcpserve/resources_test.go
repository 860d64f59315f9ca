package mcpserve_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"fleetmcp/tools/mcpserve/mcptest"
)

func about(method, uri string) string {
	return mcptest.Request("1", "resources/"+method, fmt.Sprintf(`"uri":%q`, uri))
}

func listen(id string, uris ...string) string {
	return mcptest.Request(id, "subscriptions/listen",
		`"notifications":{"toolsListChanged":true,"resourceSubscriptions":["`+strings.Join(uris, `","`)+`"]},"_meta":{`+mcptest.Stateless+`}`)
}

func TestURIBecomesArguments(t *testing.T) {
	b := mcptest.New()
	for uri, want := range map[string]string{
		"file:///etc/hosts":                     `{"path":"/etc/hosts"}`,
		"file:///%2Fetc%2Fhosts":                `{"path":"/etc/hosts"}`,
		"file:///a%20b%3F+c":                    `{"path":"/a b?+c"}`,
		"file:///a?host=role=web&env=prod,!w-1": `{"host":"role=web&env=prod,!w-1","path":"/a"}`,
		"file:///a?host=web-%5B1-2%5D":          `{"host":"web-[1-2]","path":"/a"}`,
		"file:///a?host=a&b&run_as=deploy":      `{"host":"a&b","path":"/a","run_as":"deploy"}`,
		"file:///a?run_as=deploy":               `{"path":"/a","run_as":"deploy"}`,
		`file:///a","host":"all`:                `{"path":"/a\",\"host\":\"all"}`,
	} {
		last(t, b, about("read", uri)).Want(t, "result.contents.0.uri", uri, "result.contents.0.text", "first", "result.contents.0.mimeType", "text/plain")
		if got := string(b.Last.Load().Args); got != want {
			t.Errorf("%s: got %s, want %s", uri, got, want)
		}
	}
}

func TestAnyEscapedPathAndSelectorArriveUnchanged(t *testing.T) {
	b := mcptest.New()
	for seed := range 300 {
		path, host := "/"+rapid.String().Example(seed), "h"+rapid.String().Example(seed+1000)
		last(t, b, about("read", "file:///"+url.PathEscape(path)+"?host="+url.PathEscape(host)))
		mcptest.Message(b.Last.Load().Args).Want(t, "path", path, "host", host)
	}
}

func TestResourceErrors(t *testing.T) {
	b := mcptest.New()
	last(t, b, about("read", "no://such")).Want(t, "error.code", "-32002", "error.data.uri", "no://such")
	last(t, b, mcptest.Request("1", "resources/read", `"uri":"no://such","_meta":{`+mcptest.Stateless+`}`)).Want(t, "error.code", "-32602")
	last(t, b, about("read", "file:///a?hots=web")).Want(t, "error.code", "-32602", "error.data.code", "invalid_uri")
	last(t, b, about("read", "file:///a?host=")).Want(t, "error.data.code", "invalid_host")
	for _, line := range []string{about("read", "file:///a"), about("subscribe", "file:///a"), listen("1", "file:///a")} {
		pipe(t, b.Server, "nobody", line)[0].Want(t, "error.data.code", "not_granted", "error.data.status", "denied")
	}
}

func TestCutFileIsNeverBareText(t *testing.T) {
	reply := last(t, mcptest.New(), about("read", "file:///long")).Want(t, "result.contents.0.mimeType", "application/json")
	mcptest.Message(reply.At("result.contents.0.text")).Want(t, "truncated", "true", "content", "first")
}

func TestOnlyViewsOfServedToolsAreListed(t *testing.T) {
	b := mcptest.New()
	last(t, b, mcptest.Request("1", "resources/list", "")).Want(t, "result.resources.0.uri", "fleet://catalogue", "result.resources.1", "")
	last(t, b, mcptest.Request("1", "resources/templates/list", "")).Want(t, "result.resourceTemplates.0.uriTemplate", "file:///{path}", "result.resourceTemplates.1", "")
	mcptest.Message(last(t, b, about("read", "fleet://catalogue")).At("result.contents.0.text")).Want(t, "0.name", "echo", "0.args.1.name", "repeat")
}

func TestSubscriptionHearsOfChangesOnly(t *testing.T) {
	bubble(t, func(t *testing.T, b *mcptest.Backend) {
		alice, bob := connect(t, b, "alice"), connect(t, b, "bob")
		alice.send(about("subscribe", "file:///a")).want("result", "{}")
		alice.send(about("subscribe", "file:///a")).want("result", "{}")
		bob.send(about("unsubscribe", "file:///a")).want("result", "{}")
		alice.wantSilence() // though a counter differs at each reading
		b.File.Store("second")
		alice.want("method", "notifications/resources/updated", "params", `{"uri":"file:///a"}`)
		alice.wantSilence()
		bob.wantSilence()
		if user := b.Last.Load().User; user != "alice" {
			t.Fatalf("read as %q", user)
		}

		alice.send(about("unsubscribe", "file:///a")).want("result", "{}")
		calls := b.Calls.Load()
		b.File.Store("third")
		alice.wantSilence()
		wantCount(t, "calls", b.Calls.Load(), calls)
	})
}

func TestListenLastsAsLongAsItsRequest(t *testing.T) {
	bubble(t, func(t *testing.T, b *mcptest.Backend) {
		const tag = `{"io.modelcontextprotocol/subscriptionId":7}`
		p := connect(t, b, "alice")
		p.send(listen("7", "file:///a")).want("method", "notifications/subscriptions/acknowledged",
			"params._meta", tag, "params.notifications", `{"resourceSubscriptions":["file:///a"]}`)
		b.File.Store("second")
		p.want("params.uri", "file:///a", "params._meta", tag)
		p.send(mcptest.Cancel("7"))
		b.File.Store("third")
		p.wantSilence()

		p.send(listen("7", "file:///a")).want("params._meta", tag)
		p.input.Close()
		p.want("id", "7", "result._meta", tag)
		if err := <-p.ended; err != nil {
			t.Fatal(err)
		}
	})
}

func TestSubscriptionsAreBoundedPerUser(t *testing.T) {
	bubble(t, func(t *testing.T, b *mcptest.Backend) {
		first, second := connect(t, b, "alice"), connect(t, b, "alice")
		for i := range 31 {
			first.send(about("subscribe", fmt.Sprint("file:///", i))).want("result", "{}")
		}
		second.send(listen("1", "file:///a", "file:///b")).want("error.data.code", "too_many_subscriptions")
		second.send(about("subscribe", "file:///a")).want("result", "{}")
		second.send(about("subscribe", "file:///b")).want("error.data.code", "too_many_subscriptions")
		connect(t, b, "bob").send(about("subscribe", "file:///b")).want("result", "{}")
		first.cancel()
		synctest.Wait()
		second.send(about("subscribe", "file:///b")).want("result", "{}")

		time.Sleep(time.Minute)
		calls := b.Calls.Load()
		time.Sleep(100 * time.Second)
		wantCount(t, "readings of three quiet files", b.Calls.Load()-calls, 30)
	})
}
