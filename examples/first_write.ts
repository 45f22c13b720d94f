// The safe first-write sequence, with fetch alone. Running it again with the same WORK never pays twice.
//
//   SENDONCE_API_KEY=kh_... node examples/first_write.ts CHAIN RECIPIENT AMOUNT WORK
//
// Node runs this file as it is from version 22.18; for an older one, compile it with tsc.
// Exits 0 if the payment is proven, 1 if it failed or was refused, and 3 if the outcome is not known yet.

import { setTimeout as sleep } from "node:timers/promises";

const HOST = process.env.SENDONCE_HOST ?? "http://127.0.0.1:8420";

interface Execution {
  executionId: string;
  status: string;
  pollIntervalHint: number;
  transactionHash: string | null;
  receipts: { verified: boolean; receiptStatus: string }[];
  retriedAs: string | null;
  error: string | null;
}

interface DryRun {
  success: boolean;
  wouldRevert: boolean;
  error?: string;
}

function stop(code: number, message: string): never {
  console.error(message);
  process.exit(code);
}

/** Repeats the very same request through broken connections, 429 and 5xx. */
async function call<Reply>(path: string, body?: object, key?: string): Promise<Reply> {
  const headers = new Headers({ Authorization: `Bearer ${process.env.SENDONCE_API_KEY}` });
  if (key) headers.set("Idempotency-Key", key);
  const request = body ? { headers, method: "POST", body: JSON.stringify(body) } : { headers };
  for (let attempt = 0; attempt < 6; attempt++) {
    try {
      const reply = await fetch(`${HOST}/api/${path}`, { ...request, signal: AbortSignal.timeout(40_000) });
      const json = (await reply.json()) as Reply & { error: string };
      if (reply.ok) return json;
      if ([400, 401, 403, 409].includes(reply.status)) stop(1, `Refused: ${json.error}`);
    } catch {
      // It may have arrived all the same. The key makes it safe to repeat.
    }
    await sleep(1000 * 2 ** attempt);
  }
  stop(3, "No answer. Run this again with the same WORK.");
}

async function pay(chain: string, recipient: string, amount: string, work: string): Promise<void> {
  // The amount is a string, so that nothing rounds it.
  const body = { chainId: chain, recipientAddress: recipient, amount };

  // 1. A dry run, unless an earlier run got the work accepted: the balance may be too low now because it was paid.
  const known = await call<{ executions: Execution[] }>(`execute?idempotencyKey=${encodeURIComponent(work)}`);
  if (known.executions.length === 0) {
    const dryRun = await call<DryRun>("execute/transfer", { ...body, simulate: true });
    if (!dryRun.success || dryRun.wouldRevert) stop(1, `It would fail: ${dryRun.error}`);
  }

  // 2. Send under a key that names the work, not the attempt.
  let execution = await call<Execution>("execute/transfer", body, work);

  // 3. Poll that execution, or an operator's retry of it if it failed.
  const retryOfFailure = ({ status, retriedAs }: Execution): string | null => (status === "failed" ? retriedAs : null);
  for (;;) {
    execution = await call<Execution>(`execute/${retryOfFailure(execution) ?? execution.executionId}/status`);
    if (!retryOfFailure(execution) && !["pending", "running"].includes(execution.status)) break;
    await sleep(1000 * execution.pollIntervalHint);
  }

  // 4. Believe the receipts, not the status word alone.
  const { executionId, status, receipts } = execution;
  const proven = receipts.length > 0 && receipts.every((each) => each.verified && each.receiptStatus === "success");
  if (status === "completed" && proven) console.log(`Paid: ${execution.transactionHash}`);
  else if (status === "failed") stop(1, `Failed: ${execution.error}`);
  else stop(3, `Execution ${executionId} is ${status}, with no proof yet. Never send it under another key.`);
}

const [chain, recipient, amount, work] = process.argv.slice(2);
if (!chain || !recipient || !amount || !work) stop(2, "Give CHAIN RECIPIENT AMOUNT WORK.");
void pay(chain, recipient, amount, work);
