// Uses a gateway through an official TypeScript client, and fails unless it works.
// The one argument is a connection of clients_test.go, as JSON.
import assert from "node:assert/strict";

const { sdk, negotiate, revision, transport, url, command, file, content, hosts } = JSON.parse(process.argv[2]);

async function load() {
  if (sdk === 2) {
    return { ...(await import("@modelcontextprotocol/client")), ...(await import("@modelcontextprotocol/client/stdio")), elicit: "elicitation/create" };
  }
  const parts = ["client/index", "client/streamableHttp", "client/sse", "client/stdio", "types"];
  const all = Object.assign({}, ...(await Promise.all(parts.map((part) => import(`@modelcontextprotocol/sdk/${part}.js`)))));
  return { ...all, elicit: all.ElicitRequestSchema };
}

const mcp = await load();
const options = { requestInit: { headers: { Authorization: `Bearer ${process.env.FLEET_TOKEN}` } } };
const open = {
  http: () => new mcp.StreamableHTTPClientTransport(new URL(url), options),
  sse: () => new mcp.SSEClientTransport(new URL("/sse", url), options),
  stdio: () => new mcp.StdioClientTransport({ command: command[0], args: command.slice(1), env: process.env }),
};

const client = new mcp.Client(
  { name: "conformance", version: "1" },
  { capabilities: { elicitation: { form: {} } }, ...(negotiate && { versionNegotiation: { mode: "auto" } }) },
);
const questions = [];
client.setRequestHandler(mcp.elicit, (request) => {
  questions.push(request.params.message);
  return { action: "accept", content: { confirm: true } };
});
await client.connect(open[transport]());
if (sdk === 2) {
  assert.equal(client.getNegotiatedProtocolVersion(), revision);
}

const { tools } = await client.listTools();
assert.ok(tools.some((tool) => tool.name === "read_file"));

const read = await client.callTool({ name: "read_file", arguments: { host: "all", path: file } });
assert.equal(read.structuredContent.counts.ok, hosts);
assert.equal(read.structuredContent.groups[0].result.content, content);
assert.deepEqual(JSON.parse(read.content[0].text), read.structuredContent);

const wrong = await client.callTool({ name: "list_services", arguments: { scope: "global" } });
assert.equal(wrong.isError, true);
assert.equal(wrong.structuredContent.code, "invalid_scope");

const confirmed = await client.callTool({ name: "execute_shell", arguments: { command: "echo confirmed" } });
assert.equal(confirmed.structuredContent.stdout, "confirmed\n");
assert.equal(questions.length, 1);
assert.match(questions[0], /echo confirmed/);

assert.ok((await client.listResources()).resources.some((resource) => resource.uri === "fleet://hosts"));
assert.ok((await client.listPrompts()).prompts.some((prompt) => prompt.name === "triage_host"));

// The URI is the client's own expansion of the listed template.
const { UriTemplate } = sdk === 2 ? mcp : await import("@modelcontextprotocol/sdk/shared/uriTemplate.js");
const { resourceTemplates } = await client.listResourceTemplates();
const template = new UriTemplate(resourceTemplates.find((listed) => listed.name === "file-on-hosts").uriTemplate);
const { contents } = await client.readResource({ uri: template.expand({ path: file, host: "node-2" }) });
assert.equal(contents[0].text, content);

await client.close();
