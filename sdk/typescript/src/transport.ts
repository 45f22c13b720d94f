// Sends one request, and repeats the same bytes through temporary faults. All times are in seconds.

import { isHeaderText } from "./encode.js";
import type { Refusal } from "./replies.js";

const FIRST_PAUSE = 0.2;
const LONGEST_PAUSE = 10;
/** A longer `Retry-After` is cut to this, so that a server cannot stall the client. */
const LONGEST_RETRY_AFTER = 120;
/** Each silence doubles the time that the next try gets, up to this. */
const LONGEST_DOUBLED_TRY = 120;
/** A shorter API key is no secret, and could be any word of a refusal. */
const MIN_SECRET_LENGTH = 12;
/** With these, the server refuses a write before anything is recorded. */
const NOT_SENT_STATUSES = [400, 401, 403, 422, 429];

/** A look-up or a dry run got no usable answer. A write never throws this: its outcome is `unknown` or `refused`. */
export class RequestError extends Error {
  override readonly name = "RequestError";

  constructor(
    message: string,
    readonly status?: number,
    readonly refusal?: Refusal,
  ) {
    super(message);
  }
}

export class Reply {
  earlierTryMayHaveBeenAccepted = false;

  constructor(
    readonly status: number,
    /** It is absent if the body is no JSON object, as with a proxy's error page. */
    readonly fields: Record<string, unknown> | undefined,
    readonly retryAfter: number,
  ) {}

  get refusal(): Refusal | undefined {
    const [error, code] = [this.fields?.error, this.fields?.code].map((text) => (typeof text === "string" ? text : ""));
    return this.status >= 400 && (error || code) ? { ...this.fields, error, code } : undefined;
  }

  /** A paused wallet needs an operator, so waiting does not help. */
  get isTemporary(): boolean {
    const { status, refusal } = this;
    if (status === 409) return refusal?.code === "idempotency_in_progress";
    return status === 408 || status === 429 || (status >= 500 && status !== 501 && refusal?.code !== "wallet_paused");
  }

  get mayHaveBeenAccepted(): boolean {
    const { status, refusal } = this;
    return !refusal || !(NOT_SENT_STATUSES.includes(status) || refusal.code === "wallet_paused");
  }

  get error(): RequestError {
    const { status, refusal } = this;
    if (!refusal) return new RequestError(`the server gave an unusable reply (HTTP ${status})`, status);
    const details = refusal.details ? `: ${refusal.details}` : "";
    return new RequestError(`${refusal.error}${details} (HTTP ${status}, ${refusal.code})`, status, refusal);
  }

  /** The body of a successful reply. */
  body(): Record<string, unknown> {
    if (this.status >= 300 || !this.fields) throw this.error;
    return this.fields;
  }
}

interface Request {
  body?: string;
  headers?: Record<string, string>;
  /** How long the server may keep the reply back on purpose. */
  hold?: number;
  /** No repeat starts after this time. */
  deadline?: number;
}

export class Transport {
  readonly #base: URL;
  readonly #apiKey: string;

  constructor(
    host: string,
    apiKey: string,
    readonly retryFor: number,
    readonly silence: number,
  ) {
    if (typeof apiKey !== "string" || !isHeaderText(apiKey)) throw new TypeError("apiKey must be printable ASCII text");
    this.#base = parseHost(host);
    this.#apiKey = apiKey.trim();
  }

  /** Gives the last try's reply, or throws if that try had none. */
  async exchange(path: string, request: Request = {}): Promise<Reply> {
    const deadline = Math.min(request.deadline ?? Infinity, now() + this.retryFor);
    let limit = this.silence + (request.hold ?? 0);
    let mayHaveBeenAccepted = false;
    for (let tries = 0; ; tries++) {
      const last = await this.#tryOnce(path, request, limit);
      const timeLeft = deadline - now();
      if (last instanceof Reply) {
        last.earlierTryMayHaveBeenAccepted = mayHaveBeenAccepted;
        if (!last.isTemporary || last.retryAfter >= timeLeft) return last;
        mayHaveBeenAccepted ||= last.mayHaveBeenAccepted;
      } else {
        if (timeLeft <= 0) throw last;
        // fetch does not say whether a request left, so any of them may have.
        mayHaveBeenAccepted = true;
        limit = Math.max(limit, Math.min(limit * 2, LONGEST_DOUBLED_TRY));
      }
      await sleep(Math.min(Math.max(backoff(tries), last instanceof Reply ? last.retryAfter : 0), timeLeft));
    }
  }

  async #tryOnce(path: string, { body, headers }: Request, limit: number): Promise<Reply | RequestError> {
    try {
      const response = await fetch(new URL(path, this.#base), {
        headers: { ...headers, authorization: `Bearer ${this.#apiKey}`, "content-type": "application/json" },
        ...(body === undefined ? {} : { method: "POST", body }),
        redirect: "manual",
        cache: "no-store",
        signal: AbortSignal.timeout(Math.ceil(limit * 1000)),
      });
      const text = await response.text();
      const retryAfter = Math.min(Math.max(Number(response.headers.get("retry-after")) || 0, 0), LONGEST_RETRY_AFTER);
      return new Reply(response.status, parseObject(response.ok ? text : this.#withoutKey(text)), retryAfter);
    } catch (error) {
      const root = error instanceof Error && error.cause instanceof Error ? error.cause : error;
      return new RequestError(`no answer from ${this.#base.origin}: ${String(root)}`);
    }
  }

  /** A refusal may quote the API key, and its text goes on into logs. */
  #withoutKey(text: string): string {
    return this.#apiKey.length < MIN_SECRET_LENGTH ? text : text.replaceAll(this.#apiKey, "[redacted]");
  }
}

/** The message leaves the host out, since a wrong one may hold a password. */
function parseHost(host: string): URL {
  const url = URL.canParse(host) ? new URL(host) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol) || url.username || url.password || url.search || url.hash) {
    throw new TypeError("host must be a URL like http://127.0.0.1:8420, with no user, password, query or fragment");
  }
  url.pathname = `${url.pathname.replace(/\/$/, "")}/api/`;
  return url;
}

function parseObject(text: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Pauses double, with jitter so that many clients do not come back together. */
export function backoff(tries: number): number {
  return Math.min(FIRST_PAUSE * 2 ** tries, LONGEST_PAUSE) * (0.75 + Math.random() / 4);
}

export function now(): number {
  return performance.now() / 1000;
}

export function sleep(seconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, seconds * 1000));
}
