"""Requests and replies, under the API's own field names. The server's /openapi.json describes every field.

Every amount is an exact decimal string in whole coins or tokens, such as "0.1".
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, Required, TypeAlias, TypedDict

# Either the compiler's entries or signatures, bare or as JSON text.
Abi: TypeAlias = Sequence[Mapping[str, object] | str]
Argument: TypeAlias = int | str | bytes | Sequence["Argument"] | Mapping[str, "Argument"]


class Call(TypedDict, total=False):
    contractAddress: Required[str]
    functionName: Required[str]
    functionArgs: Sequence[Argument]
    abi: Abi


class Condition(TypedDict):
    operator: Literal["eq", "neq", "gt", "gte", "lt", "lte"]
    value: str | int


class Check(Call):
    """A view function, and what its result is compared with."""

    condition: Condition


class ExpectedEvent(TypedDict):
    event: str
    address: NotRequired[str]


class TokenConfig(TypedDict, total=False):
    decimals: int
    symbol: str


class _Work(TypedDict, total=False):
    network: Required[str | int]
    wallet: str
    expiresAt: str
    reference: str
    metadata: Mapping[str, str]


class _Transaction(_Work, total=False):
    after: str
    requires: Sequence[Check]
    expectEvents: Sequence[ExpectedEvent]
    safe: str
    guard: bool
    errorAbis: Sequence[Abi]
    gasLimitMultiplier: str
    priorityFeeGwei: str


class Transfer(_Transaction, total=False):
    """With neither `token` nor `tokenAddress`, the chain's coin is paid."""

    recipientAddress: Required[str]
    amount: Required[str]
    token: str
    tokenAddress: str
    tokenConfig: TokenConfig
    feeRate: str


class ContractCall(_Transaction, Call, total=False):
    value: str


class CheckAndExecute(_Transaction, Check):
    action: Call


class Deployment(_Work, total=False):
    bytecode: Required[str | bytes]
    abi: Abi
    constructorArgs: Sequence[Argument]
    value: str


class Filters(TypedDict, total=False):
    """Executions that match every given filter are listed. `limit` is the size of each page."""

    idempotencyKey: str
    idempotencyKeyPrefix: str
    state: str
    wallet: str
    batch: str
    chain: str
    token: str
    reference: str
    since: str
    until: str
    sentWith: str
    search: str
    limit: int


class Receipt(TypedDict, total=False):
    hash: Required[str]
    verified: Required[bool]
    receiptStatus: Required[str]
    chainId: int
    network: str
    blockNumber: int
    gasUsed: str
    verifiedAt: str


class Action(TypedDict, total=False):
    to: Required[str]
    amount: str
    tokenAddress: str
    token: str
    symbol: str
    function: str


# A class cannot declare a field that is named after a keyword.
_Sender = TypedDict("_Sender", {"from": str}, total=False)


class Execution(_Sender, total=False):
    """One piece of work and what is known of it now. Judge it with `outcome_of`, not by its status alone."""

    executionId: Required[str]
    status: Required[str]
    receipts: Required[list[Receipt]]
    state: str | None
    final: bool | None
    type: str | None
    network: str | None
    pollIntervalHint: int | None
    transactionHash: str | None
    transactionLink: str | None
    contractAddress: str | None
    result: object
    fee: str
    coinPaid: str
    tokenPaid: str
    shortfall: str
    error: str | None
    reason: str | None
    reasonDetail: str
    nextStep: str
    evidence: list[str]
    waitingFor: str | None
    retriedAs: str | None
    retryOf: str
    closed: bool
    idempotencyKey: str
    idempotentReplay: bool
    reference: str
    metadata: dict[str, str]
    batch: str
    wallet: str
    action: Action
    createdAt: str | None
    expiresAt: str
    completedAt: str | None


class Refusal(TypedDict, total=False):
    error: Required[str]
    code: Required[str]
    field: str
    details: str
    originalExecutionId: str


class ConditionResult(TypedDict):
    met: bool
    observedValue: str
    targetValue: str
    operator: str


class Simulation(TypedDict, total=False):
    """The answer to a dry run. `success` says that it passed and would not revert."""

    success: Required[bool]
    needsApproval: bool
    gasEstimate: str
    estimatedFee: str
    simulatedReturnValue: object
    result: object
    error: str
    code: str
    revertReason: str


class WalletAlert(TypedDict):
    wallet: str
    chain: str
    address: str
    detail: str | None
    nextStep: str | None
