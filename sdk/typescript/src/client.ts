import { checkedKey, encode } from "./encode.js";
import { claimsSuccess, hasFailed, isPending, outcomeOf } from "./outcome.js";
import type { ConditionNotMet, Outcome, Refused, Unknown, WriteOutcome } from "./outcome.js";
import type { ConditionResult, Execution, Simulation } from "./replies.js";
import type { AnyAbi, CheckAndExecute, ContractCall, Deployment, Filters, FunctionName, Transfer } from "./requests.js";
import { backoff, isObject, now, type Reply, RequestError, sleep, Transport } from "./transport.js";

/** The request states its wait, since a longer one of the API key's would look like a lost reply. */
const LONGEST_HOLD_SECONDS = 25;
/** The server's hint is kept in this range, so that the client neither stalls nor polls without a pause. */
const POLL_SECONDS = { least: 1, usual: 2, most: 30 };
/** A longer line of retries is taken for a loop. */
const MAX_RETRIES_FOLLOWED = 100;

export interface ClientOptions {
  /** The server's URL. */
  host: string;
  apiKey: string;
  /** How long one request is repeated through temporary faults. The default is 300. */
  retryForSeconds?: number;
  /** How long a reply may take, on top of the time that the server was asked to hold it. The default is 30. */
  silenceSeconds?: number;
}

export interface WaitOptions {
  /** Work that is still pending after this long is `unknown`, and goes on. By default the wait has no end. */
  waitSeconds?: number;
}

export interface WriteOptions extends WaitOptions {
  /** Names the work, not the try: `payroll-2027-01-alice`. A random key is safe only if you store it first. */
  idempotencyKey: string;
}

/** A write throws only for a wrong argument, before anything is sent. From then on it gives an outcome. */
export class Client {
  readonly #transport: Transport;

  constructor({ host, apiKey, retryForSeconds = 300, silenceSeconds = 30 }: ClientOptions) {
    this.#transport = new Transport(host, apiKey, checkedSeconds(retryForSeconds), checkedSeconds(silenceSeconds));
  }

  /** Pays coin or a token. */
  transfer(request: Transfer, options: WriteOptions): Promise<WriteOutcome> {
    return this.#write<never>("transfer", request, options);
  }

  /** Sends a call to a contract. A view function is refused: use `readContract`. */
  writeContract<const A extends AnyAbi, Name extends FunctionName<A>>(
    request: ContractCall<A, Name>,
    options: WriteOptions,
  ): Promise<WriteOutcome> {
    return this.#write("contract-call", request, options, (fields): Refused | undefined => {
      const error = "the function is a view, so nothing was sent: use readContract";
      return "result" in fields
        ? { kind: "refused", reason: error, refusal: { error, code: "view_function" } }
        : undefined;
    });
  }

  /** Sends `action` if the result of a view function meets the condition. */
  checkAndExecute(request: CheckAndExecute, options: WriteOptions): Promise<WriteOutcome | ConditionNotMet> {
    return this.#write("check-and-execute", request, options, ({ conditionResult }): ConditionNotMet | undefined =>
      conditionResult ? { kind: "conditionNotMet", conditionResult: conditionResult as ConditionResult } : undefined,
    );
  }

  /** Creates a contract. Once completed, the execution has its `contractAddress`. */
  async deploy({ args, ...request }: Deployment, options: WriteOptions): Promise<WriteOutcome> {
    return this.#write<never>("deploy", { constructorArgs: args, ...request }, options);
  }

  /** Makes a dry run. Work that would fail is an answer whose `success` is false. */
  simulateTransfer(request: Transfer): Promise<Simulation> {
    return this.#simulate("transfer", request);
  }

  simulateContract<const A extends AnyAbi, Name extends FunctionName<A>>(
    request: ContractCall<A, Name>,
  ): Promise<Simulation> {
    return this.#simulate("contract-call", request);
  }

  /** What the function returns, with integers as decimal strings. It is a dry run, so it can never send. */
  async readContract<const A extends AnyAbi, Name extends FunctionName<A>>(
    request: ContractCall<A, Name>,
  ): Promise<unknown> {
    const {
      success,
      result,
      simulatedReturnValue,
      error = "the call would fail",
    } = await this.simulateContract(request);
    if (!success) throw new RequestError(error);
    return result ?? simulatedReturnValue;
  }

  /** The status of exactly this execution. */
  status(executionId: string): Promise<Execution> {
    return this.#status(executionId, Infinity);
  }

  /** Waits for the outcome of an execution, or of its last retry. */
  async wait(executionId: string, { waitSeconds = Infinity }: WaitOptions = {}): Promise<Outcome> {
    return this.#poll(executionId, now() + checkedSeconds(waitSeconds));
  }

  /** Every execution that matches, newest first. Pages are fetched as they are needed. */
  async *executions(filters: Filters = {}): AsyncGenerator<Execution, void> {
    const given = Object.entries(filters).filter(([, value]) => value !== undefined);
    const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
    for (;;) {
      const { executions, nextCursor } = (await this.#transport.exchange(`execute?${query}`)).body();
      if (!Array.isArray(executions)) throw new RequestError("the reply is not a list of executions");
      if (nextCursor && nextCursor === query.get("cursor")) throw new RequestError("the list does not advance");
      yield* executions.map(readExecution);
      if (!nextCursor) return;
      query.set("cursor", String(nextCursor));
    }
  }

  async #write<NotSent>(
    route: string,
    request: object,
    options: WriteOptions,
    readNotSent?: (fields: Record<string, unknown>) => NotSent | undefined,
  ): Promise<WriteOutcome | NotSent> {
    const key = checkedKey(options?.idempotencyKey);
    const body = encode(request);
    const waitSeconds = checkedSeconds(options.waitSeconds ?? Infinity);
    const deadline = now() + waitSeconds;
    const hold = Math.floor(Math.min(waitSeconds, LONGEST_HOLD_SECONDS));
    const headers = { "idempotency-key": key, prefer: `wait=${hold}` };
    try {
      const reply = await this.#transport.exchange(`execute/${route}`, { body, headers, hold });
      const { status, fields } = reply;
      const hasNoExecution = status === 200 && fields && !("executionId" in fields);
      const notSent = hasNoExecution ? readNotSent?.(fields) : refused(reply);
      if (notSent && !reply.earlierTryMayHaveBeenAccepted) return notSent;
      if (notSent) {
        const last = reply.refusal ? reply.error.message : "nothing to send";
        const reason = `an earlier try may have been accepted, though the last one was told: ${last}`;
        return { kind: "unknown", reason, refusal: reply.refusal };
      }
      const accepted = readExecution(reply.body());
      return await this.#poll(accepted.executionId, deadline, accepted);
    } catch (error) {
      return unknown(error);
    }
  }

  async #simulate(route: string, request: object): Promise<Simulation> {
    const reply = await this.#transport.exchange(`execute/${route}`, { body: encode(request, { dryRun: true }) });
    const { status, fields = {} } = reply;
    if ((status === 200 || status === 400) && fields.status === "simulated") {
      return { ...fields, success: status === 200 && fields.success === true && fields.wouldRevert !== true };
    }
    // A view function is simply read, dry run or not.
    if (status === 200 && "result" in fields && !fields.status) return { ...fields, success: true };
    throw reply.error;
  }

  async #poll(id: string, deadline: number, accepted?: Execution): Promise<Outcome> {
    let execution = accepted;
    try {
      const first = accepted ? await this.#firstStatus(accepted, deadline) : await this.#status(id, deadline);
      execution = await this.#followRetries(first, deadline);
      // The status decides when to stop, never the hint: a hint of 0 on pending work is not a success.
      while (isPending(execution) && now() < deadline) {
        const hint = typeof execution.pollIntervalHint === "number" ? execution.pollIntervalHint : POLL_SECONDS.usual;
        await sleep(Math.min(Math.max(hint, POLL_SECONDS.least), POLL_SECONDS.most, deadline - now()));
        execution = await this.#followRetries(await this.#status(id, deadline), deadline);
      }
      return outcomeOf(execution);
    } catch (error) {
      return unknown(error, execution);
    }
  }

  /** Fetches what a write's reply lacks. That read can overtake the write, so it puts up with 404 for a while. */
  async #firstStatus(accepted: Execution, deadline: number): Promise<Execution> {
    if (!isPending(accepted) && !(claimsSuccess(accepted) && accepted.receipts.length === 0)) return accepted;
    const end = Math.min(deadline, now() + this.#transport.retryFor);
    for (let tries = 0; ; tries++) {
      try {
        return await this.#status(accepted.executionId, deadline);
      } catch (error) {
        if (!(error instanceof RequestError) || error.status !== 404 || now() >= end) throw error;
      }
      await sleep(Math.min(backoff(tries), end - now()));
    }
  }

  /** Guarded work can be retried without having failed, so the work has failed only if every try has. */
  async #followRetries(execution: Execution, deadline: number): Promise<Execution> {
    let stillOpen: Execution | undefined;
    for (let followed = 0; followed < MAX_RETRIES_FOLLOWED; followed++) {
      if (!execution.retriedAs || claimsSuccess(execution))
        return hasFailed(execution) ? (stillOpen ?? execution) : execution;
      if (!hasFailed(execution)) stillOpen ??= execution;
      execution = await this.#status(execution.retriedAs, deadline);
    }
    throw new RequestError("its retriedAs leads in a circle");
  }

  async #status(id: string, deadline: number): Promise<Execution> {
    if (["", ".", ".."].includes(id.trim())) throw new TypeError(`"${id}" is not an execution's id`);
    const reply = await this.#transport.exchange(`execute/${encodeURIComponent(id)}/status`, { deadline });
    return readExecution(reply.body());
  }
}

function readExecution(fields: unknown): Execution {
  if (isObject(fields)) {
    const { executionId, status } = fields;
    const receipts = fields.receipts ?? [];
    if (isText(executionId) && isText(status) && Array.isArray(receipts) && receipts.every((it) => isObject(it))) {
      return { ...fields, executionId, status, receipts: receipts as unknown as Execution["receipts"] };
    }
  }
  throw new RequestError("the reply is not an execution");
}

function isText(value: unknown): value is string {
  return typeof value === "string" && value !== "";
}

function refused({ refusal, mayHaveBeenAccepted, error }: Reply): Refused | undefined {
  return refusal && !mayHaveBeenAccepted ? { kind: "refused", reason: error.message, refusal } : undefined;
}

function unknown(error: unknown, execution?: Execution): Unknown {
  const reason = error instanceof Error ? error.message : String(error);
  return { kind: "unknown", reason, execution, refusal: error instanceof RequestError ? error.refusal : undefined };
}

function checkedSeconds(seconds: number): number {
  if (typeof seconds !== "number" || !(seconds >= 0)) throw new TypeError("a time must be 0 or more seconds");
  return seconds;
}
