// What the server answers. Its /openapi.json describes every field.

/** What the chain says of one transaction. */
export interface Receipt {
  hash: string;
  verified: boolean;
  /** `success`; `reverted` or `safe_inner_failure`; or `not_found` or `timeout` if it could not be read. */
  receiptStatus: string;
  chainId?: number;
  network?: string;
  blockNumber?: number;
  gasUsed?: string;
  verifiedAt?: string;
}

/** One piece of work and what is known of it now. Judge it with `outcomeOf`, not by its `status` alone. */
export interface Execution {
  executionId: string;
  status: string;
  receipts: Receipt[];
  state?: string | null;
  /** Whether the outcome is beyond a reorg. */
  final?: boolean | null;
  type?: string | null;
  network?: string | null;
  pollIntervalHint?: number | null;
  transactionHash?: string | null;
  transactionLink?: string | null;
  /** The contract that a completed deployment made. */
  contractAddress?: string | null;
  /** What the transaction did, such as its decoded events. */
  result?: unknown;
  fee?: string;
  coinPaid?: string;
  tokenPaid?: string;
  /** How much less a token logged than was asked for. */
  shortfall?: string;
  error?: string | null;
  reason?: string | null;
  reasonDetail?: string;
  nextStep?: string;
  evidence?: string[];
  waitingFor?: string | null;
  retriedAs?: string | null;
  retryOf?: string;
  closed?: boolean;
  idempotencyKey?: string;
  idempotentReplay?: boolean;
  reference?: string;
  metadata?: Record<string, string>;
  batch?: string;
  wallet?: string;
  from?: string;
  action?: { to: string; amount?: string; tokenAddress?: string; token?: string; symbol?: string; function?: string };
  createdAt?: string | null;
  expiresAt?: string;
  completedAt?: string | null;
}

export interface Refusal {
  error: string;
  code: string;
  field?: string;
  details?: string;
  /** With `idempotency_conflict`: the execution that the key is bound to. */
  originalExecutionId?: string;
}

export interface ConditionResult {
  met: boolean;
  observedValue: string;
  targetValue: string;
  operator: string;
}

/** The answer to a dry run. */
export interface Simulation {
  /** Whether it passed and would not revert. */
  success: boolean;
  needsApproval?: boolean;
  gasEstimate?: string;
  estimatedFee?: string;
  simulatedReturnValue?: unknown;
  /** What a view function returned. */
  result?: unknown;
  error?: string;
  code?: string;
  revertReason?: string;
}
