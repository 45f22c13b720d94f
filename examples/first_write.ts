// The safe first-write sequence, with the sendonce library. Running it again with the same WORK never pays twice.
//
//   SENDONCE_API_KEY=kh_... node first_write.ts CHAIN RECIPIENT AMOUNT WORK
//
// Put it in a project that has the library (docs/install.md). Node runs this file as it is from version 22.18; for an
// older one, compile it with tsc.
// Exits 0 if the payment is proven, 1 if it failed or was refused, and 3 if the outcome is not known yet.

import { Client, RequestError } from "sendonce";

function stop(code: number, message: string): never {
  console.error(message);
  process.exit(code);
}

const [network, recipientAddress, amount, work] = process.argv.slice(2);
const { SENDONCE_HOST: host = "http://127.0.0.1:8420", SENDONCE_API_KEY: apiKey } = process.env;
if (!work || !apiKey) stop(2, "Set SENDONCE_API_KEY, and give CHAIN RECIPIENT AMOUNT WORK.");

const client = new Client({ host, apiKey });
const request = { network, recipientAddress, amount };

// 1. A dry run, unless an earlier run got the work accepted: the balance may be too low now because it was paid.
try {
  const { done: isNew } = await client.executions({ idempotencyKey: work }).next();
  if (isNew) {
    const dryRun = await client.simulateTransfer(request);
    if (!dryRun.success) stop(1, `It would fail: ${dryRun.error}`);
  }
} catch (error) {
  if (!(error instanceof RequestError)) throw error;
  stop(3, `This run sent nothing: ${error.message}. Run it again with the same WORK.`);
}

// 2. Send under a key that names the work. The library repeats the request, waits, and checks the receipts.
const outcome = await client.transfer(request, { idempotencyKey: work });
switch (outcome.kind) {
  case "completed":
    console.log(`Paid: ${outcome.execution.transactionHash}`);
    break;
  case "failed":
    stop(1, `Failed: ${outcome.reason}`);
  case "refused":
    stop(1, `Refused: ${outcome.reason}`);
  case "unknown":
    stop(3, `Not known yet: ${outcome.reason}. Run this again with the same WORK, and never with another.`);
}
