// Stores two integers in an AbiZoo, and prints them as they are read back. The arguments are ADDRESS ABI FIRST SECOND.

import assert from "node:assert/strict";

import { Client } from "sendonce";

const [address, abi, ...integers] = process.argv.slice(2);
const client = new Client({ host: process.env.SENDONCE_HOST, apiKey: process.env.SENDONCE_API_KEY });
const contract = { network: 31337, address, abi: JSON.parse(abi) };
const call = { ...contract, functionName: "store", args: integers.map(BigInt) };
const outcome = await client.writeContract(call, { idempotencyKey: "store" });
assert.equal(outcome.kind, "completed", outcome.reason);
for (const functionName of ["unsignedValue", "signedValue"]) {
  console.log(await client.readContract({ ...contract, functionName }));
}
