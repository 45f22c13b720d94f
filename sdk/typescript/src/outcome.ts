// What a status means. This is the only place where status words are read.

import type { ConditionResult, Execution, Receipt, Refusal } from "./replies.js";

/** The work was done, and every receipt is a verified success. */
export interface Completed {
  kind: "completed";
  execution: Execution;
}

/** The work was not done. Its key stays bound, and only an operator's `retry` tries it again. */
export interface Failed {
  kind: "failed";
  reason: string;
  execution: Execution;
}

/** The work may have been done, or may yet be. Ask again under the same key, and never under another. */
export interface Unknown {
  kind: "unknown";
  reason: string;
  /** The last status that was seen. */
  execution?: Execution;
  /** The server's last word, such as `idempotency_conflict`. */
  refusal?: Refusal;
}

/** This call started nothing. That says nothing of an earlier call with the same key. */
export interface Refused {
  kind: "refused";
  reason: string;
  refusal: Refusal;
}

/** Nothing was sent, and the key stays unused. */
export interface ConditionNotMet {
  kind: "conditionNotMet";
  conditionResult: ConditionResult;
}

export type Outcome = Completed | Failed | Unknown;
export type WriteOutcome = Outcome | Refused;

/** Judges one execution as it stands. `Client.wait` also follows its retries. */
export function outcomeOf(execution: Execution): Outcome {
  const { executionId, status, receipts, retriedAs } = execution;
  const isProven = receipts.length > 0 && receipts.every((receipt) => isSuccess(receipt) && receipt.verified === true);
  if (status === "completed" && isProven) return { kind: "completed", execution };
  if (retriedAs) return { kind: "unknown", reason: `execution ${executionId} was retried as ${retriedAs}`, execution };
  if (hasFailed(execution)) {
    const reason = execution.error || execution.reasonDetail || execution.reason || "the server gave no reason";
    return { kind: "failed", reason, execution };
  }
  return { kind: "unknown", reason: `execution ${executionId} is ${status}, with no proof of its outcome`, execution };
}

/** While a receipt is unread, its transaction may still land. */
export function hasFailed({ status, receipts }: Execution): boolean {
  return status === "failed" && receipts.every((receipt) => isSuccess(receipt) || isConclusiveFailure(receipt));
}

export function isPending({ status, receipts }: Execution): boolean {
  return (status === "pending" || status === "running") && !receipts.some(isConclusiveFailure);
}

export function claimsSuccess({ status, receipts }: Execution): boolean {
  return status === "completed" && receipts.every(isSuccess);
}

function isSuccess({ receiptStatus }: Receipt): boolean {
  return receiptStatus === "success";
}

function isConclusiveFailure({ receiptStatus }: Receipt): boolean {
  return receiptStatus === "reverted" || receiptStatus === "safe_inner_failure";
}
