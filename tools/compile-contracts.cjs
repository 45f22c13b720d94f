// Usage: node compile-contracts.cjs FOLDER SOURCE...
// Writes FOLDER/NAME.json, holding `abi` and `bytecode`, for each contract in the sources.
const fs = require("node:fs");
const path = require("node:path");
const solc = require("solc");

/** @typedef {{ abi: unknown[], evm: { bytecode: { object: string } } }} Contract */
/** @typedef {{ errors?: { formattedMessage: string }[], contracts: Record<string, Record<string, Contract>> }} Output */

/** The deployed contract has to run on old chains, and its address must not depend on its comments. */
const DEPLOYED = { evmVersion: "paris", optimizer: { enabled: true }, metadata: { appendCBOR: false } };

/**
 * @param {string} folder
 * @param {string[]} files
 * @param {object} settings
 */
function compile(folder, files, settings) {
  const input = {
    language: "Solidity",
    sources: Object.fromEntries(files.map((file) => [file, { content: fs.readFileSync(file, "utf8") }])),
    settings: { ...settings, outputSelection: { "*": { "*": ["abi", "evm.bytecode.object"] } } },
  };

  /** @type {Output} */
  const output = JSON.parse(solc.compile(JSON.stringify(input)));
  // Warnings are listed here too, and fail the build as well.
  if (output.errors) {
    for (const error of output.errors) console.error(error.formattedMessage);
    process.exit(1);
  }
  for (const [name, { abi, evm }] of Object.values(output.contracts).flatMap((file) => Object.entries(file))) {
    fs.writeFileSync(path.join(folder, `${name}.json`), JSON.stringify({ abi, bytecode: `0x${evm.bytecode.object}` }));
  }
}

const [folder, ...files] = process.argv.slice(2);
const deployed = files.filter((file) => path.basename(file) === "SendOnceBatch.sol");
compile(folder, deployed, DEPLOYED);
compile(folder, files.filter((file) => !deployed.includes(file)), { evmVersion: "cancun" });
