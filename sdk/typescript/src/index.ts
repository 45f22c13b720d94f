export { Client, type ClientOptions, type WaitOptions, type WriteOptions } from "./client.js";
export { outcomeOf } from "./outcome.js";
export type { Completed, ConditionNotMet, Failed, Outcome, Refused, Unknown, WriteOutcome } from "./outcome.js";
export type * from "./replies.js";
export type * from "./requests.js";
export { RequestError } from "./transport.js";
export { verifyWebhook, WebhookVerificationError, type WalletAlert, type WebhookEvent } from "./webhooks.js";
