//! The contracts under `contracts/`, and the real Safe.

use std::fmt::Display;
use std::path::Path;

use alloy_dyn_abi::{DynSolValue, FunctionExt, JsonAbiExt, Specifier};
use alloy_json_abi::{Function, JsonAbi, Param};
use alloy_primitives::{Address, Bytes, U256};
use serde_json::{Value, json};

use crate::rpc::parse;
use crate::{Node, tools};

/// Arguments, each read from its text as the type that the ABI asks for: `&[&address, &100, &"[1, 2]"]`.
pub type Args<'a> = &'a [&'a (dyn Display + Sync)];

/// A compiled contract.
pub struct Artifact {
    pub abi: JsonAbi,
    pub bytecode: Bytes,
}

impl Artifact {
    /// A contract from `contracts/`, by its name.
    pub fn compiled(name: &str) -> Self {
        Self::read(&tools::compiled_contracts().join(format!("{name}.json")))
    }

    /// One of Safe 1.4.1's published contracts, such as `Safe.sol/Safe`.
    pub fn safe(path: &str) -> Self {
        let artifacts = tools::node_modules().join("@safe-global/safe-contracts/build/artifacts/contracts");
        Self::read(&artifacts.join(format!("{path}.json")))
    }

    fn read(path: &Path) -> Self {
        let bytes = std::fs::read(path).unwrap_or_else(|error| panic!("no contract at {}: {error}", path.display()));
        let json: Value = serde_json::from_slice(&bytes).expect("an artifact is JSON");
        Self {
            abi: serde_json::from_str(&json["abi"].to_string()).expect("an ABI"),
            bytecode: parse(&json["bytecode"]),
        }
    }

    /// The data of a transaction that deploys it.
    pub fn creation_code(&self, args: Args<'_>) -> Bytes {
        let inputs = self.abi.constructor().map_or(&[][..], |constructor| &constructor.inputs);
        [self.bytecode.to_vec(), DynSolValue::Tuple(coerce(inputs, args)).abi_encode_params()].concat().into()
    }
}

/// A deployed contract. Its functions are named plainly, or by full signature where they are overloaded.
#[derive(Clone)]
pub struct Contract {
    pub address: Address,
    pub abi: JsonAbi,
}

impl Contract {
    /// The ABI as JSON text, the way a contract call takes it.
    pub fn abi_json(&self) -> String {
        serde_json::to_string(&self.abi).expect("an ABI is JSON")
    }

    pub fn calldata(&self, function: &str, args: Args<'_>) -> Bytes {
        let function = self.function(function);
        function.abi_encode_input(&coerce(&function.inputs, args)).expect("arguments that fit").into()
    }

    /// The call as an object for `eth_call` or [`Node::submit`].
    pub fn transaction(&self, function: &str, args: Args<'_>) -> Value {
        json!({ "to": self.address, "data": self.calldata(function, args) })
    }

    pub(crate) fn decode_output(&self, function: &str, output: &[u8]) -> Vec<DynSolValue> {
        self.function(function).abi_decode_output(output).expect("output that fits the ABI")
    }

    fn function(&self, name: &str) -> &Function {
        let mut found = self.abi.functions().filter(|function| function.name == name || function.signature() == name);
        match (found.next(), found.next()) {
            (Some(function), None) => function,
            (None, _) => panic!("the contract has no function {name}"),
            _ => panic!("{name} is overloaded: give its full signature"),
        }
    }
}

fn coerce(inputs: &[Param], args: Args<'_>) -> Vec<DynSolValue> {
    assert_eq!(inputs.len(), args.len(), "the wrong number of arguments for {inputs:?}");
    let coerce_one = |(input, arg): (&Param, _)| {
        let value = input.resolve().and_then(|kind| kind.coerce_str(&format!("{arg}")));
        value.unwrap_or_else(|error| panic!("{arg} does not fit {input}: {error}"))
    };
    inputs.iter().zip(args).map(coerce_one).collect()
}

/// A real Safe behind its proxy, which its owner can operate alone.
pub struct Safe {
    pub contract: Contract,
    pub owner: Address,
}

impl Safe {
    /// The node's account 0 is an owner too, so that setting up spends none of `owner`'s nonces.
    pub async fn deploy(node: &Node, owner: Address) -> Self {
        let singleton = node.deploy_artifact(Artifact::safe("Safe.sol/Safe"), &[]).await;
        let proxy = Artifact::safe("proxies/SafeProxy.sol/SafeProxy");
        let proxy = node.deploy_artifact(proxy, &[&singleton.address]).await;
        let contract = Contract { address: proxy.address, abi: singleton.abi };
        let (owners, nobody) = (format!("[{owner}, {}]", node.account(0)), Address::ZERO);
        node.send(&contract, "setup", &[&owners, &1, &nobody, &"0x", &nobody, &nobody, &0, &nobody]).await;
        Self { contract, owner }
    }

    /// The arguments of an `execTransaction` that the owner sends. If the inner call fails, a `safe_tx_gas` of zero
    /// reverts the whole transaction; any other gives a successful receipt with an `ExecutionFailure` event.
    pub fn exec_args(&self, to: Address, value: U256, data: &Bytes, safe_tx_gas: u64) -> Vec<String> {
        exec_args(self.owner, to, value, data, safe_tx_gas)
    }

    /// `execTransaction` with those arguments, as an object for [`Node::submit`].
    pub fn exec_transaction(&self, args: &[String]) -> Value {
        let args: Vec<_> = args.iter().map(|arg| arg as &(dyn Display + Sync)).collect();
        self.contract.transaction("execTransaction", &args)
    }

    pub async fn enable_module(&self, node: &Node, module: Address) {
        let data = self.contract.calldata("enableModule", &[&module]);
        let args = exec_args(node.account(0), self.contract.address, U256::ZERO, &data, 0);
        node.transact(self.exec_transaction(&args)).await;
    }
}

fn exec_args(sender: Address, to: Address, value: U256, data: &Bytes, safe_tx_gas: u64) -> Vec<String> {
    // A pre-validated signature: r names an owner, v is 1, and the Safe checks that this owner is the caller.
    let signature = Bytes::from([sender.into_word().as_slice(), &[0; 32], &[1]].concat());
    let nobody = Address::ZERO;
    let args: Args<'_> = &[&to, &value, data, &0, &safe_tx_gas, &0, &0, &nobody, &nobody, &signature];
    args.iter().map(ToString::to_string).collect()
}
