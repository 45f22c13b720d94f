import { Webhook } from "standardwebhooks";

import type { Execution } from "./replies.js";

export { WebhookVerificationError } from "standardwebhooks";

export interface WalletAlert {
  wallet: string;
  chain: string;
  address: string;
  detail: string | null;
  nextStep: string | null;
}

type ExecutionChange = "awaiting_approval" | "completed" | "failed" | "final" | "uncertain" | "reorged" | "retried";
type WalletChange =
  "paused" | "blocked" | "over_budget" | "outside_transaction" | "duplicate" | "stopped" | "low_balance";

export type WebhookEvent = {
  /** It stays the same through every try, so use it to drop repeats. */
  id: string;
  timestamp: string;
} & ({ type: `execution.${ExecutionChange}`; data: Execution } | { type: `wallet.${WalletChange}`; data: WalletAlert });

/**
 * Gives the event, or throws `WebhookVerificationError` on a bad signature or an old timestamp. `body` must be
 * exactly what arrived. Events come in any order, so ask `Client.wait` before acting on one.
 */
export function verifyWebhook(
  secret: string,
  body: string | Uint8Array,
  headers: Headers | Record<string, string | string[] | undefined>,
): WebhookEvent {
  const entries = Symbol.iterator in headers ? [...headers] : Object.entries(headers);
  const named = Object.fromEntries(entries.map(([name, value]) => [name.toLowerCase(), String(value ?? "")]));
  return { ...(new Webhook(secret).verify(body, named) as WebhookEvent), id: named["webhook-id"] };
}
