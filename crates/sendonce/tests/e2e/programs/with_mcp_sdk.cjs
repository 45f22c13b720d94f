// Pays through the official MCP SDK: `node with_mcp_sdk.cjs JSON`.

const assert = require("node:assert/strict");
const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

const given = JSON.parse(process.argv[2]);
const { SENDONCE_HOST, SENDONCE_API_KEY } = process.env;

const transports = {
  http: () =>
    new StreamableHTTPClientTransport(new URL(`${SENDONCE_HOST}/mcp`), {
      requestInit: { headers: { authorization: `Bearer ${SENDONCE_API_KEY}` } },
    }),
  stdio: () => new StdioClientTransport({ command: given.binary, args: ["mcp"], env: { SENDONCE_HOST, SENDONCE_API_KEY } }),
};

async function pay(transport, mode) {
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
  await client.connect(transports[transport]());
  assert.equal(client.getNegotiatedProtocolVersion(), mode === "auto" ? "2026-07-28" : "2025-11-25");
  const call = async (name, values = {}) => JSON.parse((await client.callTool({ name, arguments: values })).content[0].text);
  const names = (await client.listTools()).tools.map((tool) => tool.name);
  assert.ok(names.includes("get_limits") && !names.some((name) => /approve|reject/.test(name)), names.join());

  const [wallet] = (await call("get_wallets")).wallets;
  const payment = { chain_id: wallet.chain, to_address: given.to, amount: given.amount, idempotency_key: "invoice" };
  const paid = await call("execute_transfer", payment);
  assert.equal(paid.status, "completed");
  assert.equal((await call("execute_transfer", { ...payment, amount: "2" })).code, "idempotency_conflict");
  assert.equal((await call("get_limits")).dailyCaps[0].remaining, "0.999");
  const { executions } = await call("list_executions", { state: "confirmed", limit: 5 });
  assert.deepEqual(executions.map((execution) => execution.executionId), [paid.executionId]);
  await client.close();
}

async function main() {
  for (const transport of ["stdio", "http"]) {
    await pay(transport, "legacy");
    await pay(transport, "auto");
  }
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
