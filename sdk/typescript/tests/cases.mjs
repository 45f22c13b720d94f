// Runs the shared cases. The argument is the path of scripted_server.mjs.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

import { Client, RequestError } from "sendonce";

const VIEM_NAMES = { contractAddress: "address", functionArgs: "args", constructorArgs: "args" };

/** The request as a user of viem would write it. */
function asViem(value, inArguments = false) {
  if (Array.isArray(value)) return value.map((item) => asViem(item, inArguments));
  if (inArguments && typeof value === "string" && /^-?\d+$/.test(value)) return BigInt(value);
  if (typeof value !== "object") return value;
  const renamed = Object.entries(value).map(([name, member]) => [VIEM_NAMES[name] ?? name, member]);
  return Object.fromEntries(renamed.map(([name, member]) => [name, asViem(member, inArguments || name === "args")]));
}

function summary({ kind, reason, execution, refusal }) {
  return { kind, reason, executionId: execution?.executionId, contractAddress: execution?.contractAddress, ...refusal };
}

async function make({ method, request, key, id, waitSeconds, ...settings }) {
  const client = new Client(settings);
  switch (method) {
    case "wait":
      return summary(await client.wait(id, { waitSeconds }));
    case "simulateTransfer":
      return { kind: "simulated", success: (await client.simulateTransfer(request)).success };
    case "readContract":
      return { kind: "read", result: await client.readContract(asViem(request)) };
    case "executions": {
      const ids = [];
      for await (const { executionId } of client.executions(request)) ids.push(executionId);
      return { kind: "listed", ids };
    }
    default:
      return summary(await client[method](asViem(request), { idempotencyKey: key, waitSeconds }));
  }
}

async function faultsOf(call) {
  const outcome = await make(call).catch((error) => {
    if (error instanceof RequestError) return { kind: "error" };
    if (error instanceof TypeError) return { kind: "invalid" };
    throw error;
  });
  return (await fetch(`${call.host}/outcome`, { method: "POST", body: JSON.stringify(outcome) })).json();
}

const server = spawn(process.execPath, [process.argv[2]], { stdio: ["pipe", "pipe", "inherit"] });
const [url] = await once(createInterface(server.stdout), "line");
const calls = await (await fetch(`${url}/cases/typescript`)).json();
const faults = (await Promise.all(calls.map(faultsOf))).flat();
server.stdin.end();
assert(calls.length > 0);
assert.deepEqual(faults, []);
console.log(`${calls.length} cases passed`);
