// scripts/lint compiles this, and fails if any line that expects an error has none.

import type { Client } from "sendonce";

const abi = [
  {
    type: "function",
    name: "fill",
    stateMutability: "payable",
    inputs: [{ name: "id", type: "uint256" }],
    outputs: [],
  },
] as const;

export async function mistakesDoNotCompile(client: Client, abiFromJson: { type: string }[]): Promise<void> {
  const options = { idempotencyKey: "order-1" };
  const contract = { network: "base", address: "0x01", abi };
  const payment = { network: "base", recipientAddress: "0x01", amount: "0.1" };

  await client.writeContract({ ...contract, functionName: "fill", args: [1n], value: "0.1" }, options);
  await client.writeContract({ ...contract, functionName: "fill(uint256)", args: [1n] }, options);
  await client.writeContract({ ...contract, abi: abiFromJson, functionName: "any", args: [1n] }, options);
  await client.readContract({ network: "base", address: "0x01", functionName: "balanceOf", args: ["0x01"] });
  // @ts-expect-error The ABI has no such function.
  await client.writeContract({ ...contract, functionName: "full", args: [1n] }, options);
  // @ts-expect-error A uint256 is a bigint.
  await client.writeContract({ ...contract, functionName: "fill", args: [1] }, options);
  // @ts-expect-error A value is not in wei.
  await client.writeContract({ ...contract, functionName: "fill", args: [1n], value: 1n }, options);
  // @ts-expect-error An amount is a string.
  await client.transfer({ ...payment, amount: 0.1 }, options);
  // @ts-expect-error A write needs a key.
  await client.transfer(payment, {});

  const outcome = await client.transfer(payment, options);
  if (outcome.kind !== "completed") {
    // @ts-expect-error What has not completed may be unknown.
    outcome.kind satisfies "failed" | "refused";
  }
}
