// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

interface ISafe {
    function execTransactionFromModule(
        address to,
        uint256 value,
        bytes calldata data,
        uint8 operation
    ) external returns (bool);
}

/// A Safe module that succeeds whether or not the Safe's inner call did.
contract CarelessModule {
    function execute(ISafe safe, address to, uint256 value, bytes calldata data) external {
        safe.execTransactionFromModule(to, value, data, 0);
    }
}

/// Emits a Safe's failure events, though it is no Safe and nothing failed.
contract SafeLookalike {
    event ExecutionFailure(bytes32 indexed txHash, uint256 payment);
    event ExecutionFromModuleFailure(address indexed module);

    function emitFailure() external {
        emit ExecutionFailure(bytes32(uint256(1)), 0);
    }

    function emitModuleFailure(address module) external {
        emit ExecutionFromModuleFailure(module);
    }

    /// Has another lookalike emit both events, so that they do not come from the contract that was called.
    function emitThrough(SafeLookalike other, address module) external {
        other.emitFailure();
        other.emitModuleFailure(module);
    }

    /// Has another lookalike emit only `ExecutionFailure`.
    function emitFailureThrough(SafeLookalike other) external {
        other.emitFailure();
    }
}
