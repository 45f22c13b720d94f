// What a caller asks for. Every amount is an exact decimal string in whole coins or tokens, such as "0.1".

import type { Abi, AbiParametersToPrimitiveTypes, ExtractAbiFunction, ExtractAbiFunctionNames } from "abitype";

interface Work {
  /** The chain's name or id. */
  network: string | number;
  wallet?: string;
  /** When unsent work is given up. A string is in RFC 3339. */
  expiresAt?: string | Date;
  reference?: string;
  metadata?: Record<string, string>;
}

interface Transaction extends Work {
  /** The id of an execution that must succeed first. */
  after?: string;
  requires?: readonly Check[];
  expectEvents?: readonly { event: string; address?: string }[];
  safe?: string;
  guard?: boolean;
  errorAbis?: readonly AnyAbi[];
  gasLimitMultiplier?: string;
  priorityFeeGwei?: string;
}

export interface Transfer extends Transaction {
  recipientAddress: string;
  amount: string;
  /** A token's name in the server's configuration. With neither this nor `tokenAddress`, the chain's coin is paid. */
  token?: string;
  tokenAddress?: string;
  tokenConfig?: { decimals?: number; symbol?: string };
  /** On Bitcoin, in sat/vB. */
  feeRate?: string;
}

export type AnyAbi = readonly unknown[];

/** A function's name, or a signature such as `store(uint256)`, which tells overloads apart. */
export type FunctionName<A extends AnyAbi> = A extends Abi
  ? ExtractAbiFunctionNames<A> | `${string}(${string}`
  : string;

type Arguments<A extends AnyAbi, Name extends string> = A extends Abi
  ? Abi extends A
    ? readonly unknown[]
    : Name extends ExtractAbiFunctionNames<A>
      ? AbiParametersToPrimitiveTypes<ExtractAbiFunction<A, Name>["inputs"]>
      : readonly unknown[]
  : readonly unknown[];

/** A call as viem writes it. An ABI that is declared `as const` gives the name and the arguments their types. */
export interface Call<A extends AnyAbi = AnyAbi, Name extends string = string> {
  address: string;
  abi?: A;
  functionName: Name;
  args?: Arguments<A, Name>;
}

export interface ContractCall<A extends AnyAbi = AnyAbi, Name extends string = string>
  extends Transaction, Call<A, Name> {
  /** In whole coins. viem counts it in wei, so a bigint is refused. */
  value?: string;
}

/** A view function, and what its result is compared with. */
export interface Check extends Call {
  condition: { operator: "eq" | "neq" | "gt" | "gte" | "lt" | "lte"; value: string | bigint };
}

export interface CheckAndExecute extends Transaction, Check {
  action: Call;
}

export interface Deployment extends Work {
  bytecode: string;
  abi?: AnyAbi;
  /** The constructor's arguments. */
  args?: readonly unknown[];
  /** In whole coins. */
  value?: string;
}

/** Executions that match every given filter are listed. */
export interface Filters {
  idempotencyKey?: string;
  idempotencyKeyPrefix?: string;
  state?: string;
  wallet?: string;
  batch?: string;
  chain?: string;
  token?: string;
  reference?: string;
  since?: string;
  until?: string;
  sentWith?: string;
  search?: string;
  /** The size of each page. */
  limit?: number;
}
