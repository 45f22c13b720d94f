// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity 0.8.37;

/// @title Many token transfers in one transaction, each of which can fail alone.
/// @author The sendonce contributors
/// @notice It has no owner, no storage and no upgrade, and moves only its caller's tokens. It has had no outside audit.
/// @dev Its address follows from its compiled code, so any change to the code makes another contract.
contract SendOnceBatch {
    /// A recipient (20 bytes), an amount (12), a gas limit (3) and a tag (4), which only sendonce reads.
    uint256 private constant ROW_BYTES = 39;

    /// @notice Ends the logs of a row whose call did not revert. Only the token's own log shows that it paid.
    /// @param payer The caller, so that a token which calls back cannot forge the end of a row.
    event RowEnded(address indexed payer) anonymous;

    /// @notice Ends a row whose call reverted or ran out of its gas.
    /// @param payer The caller.
    /// @param index The row's place, from 0.
    event RowReverted(address indexed payer, uint256 indexed index);

    /// @notice Calls `transferFrom` on the token for each row, from the caller.
    /// @param token The token, which has to allow this contract to spend the caller's balance.
    /// @param rows The rows, packed.
    /// @return gasUsed For a simulation: what each row used, or 0 if it reverted or returned false.
    function pay(address token, bytes calldata rows) external returns (uint256[] memory gasUsed) {
        gasUsed = new uint256[](rows.length / ROW_BYTES);
        for (uint256 index = 0; index < gasUsed.length; ++index) {
            bool ran;
            uint256 used = gasleft();
            // A call in assembly copies one word of the answer, however much the token returns.
            // solhint-disable-next-line no-inline-assembly
            assembly ("memory-safe") {
                let row := add(rows.offset, mul(index, ROW_BYTES))
                let data := mload(0x40)
                mstore(data, shl(224, 0x23b872dd)) // transferFrom(address,address,uint256)
                mstore(add(data, 4), caller())
                mstore(add(data, 36), shr(96, calldataload(row)))
                mstore(add(data, 68), shr(160, calldataload(add(row, 20))))
                mstore(0, 1) // A token that returns nothing leaves this as it is.
                ran := call(shr(232, calldataload(add(row, 32))), token, 0, data, 100, 0, 32)
                used := mul(sub(used, gas()), and(ran, gt(mload(0), 0)))
            }
            gasUsed[index] = used;
            if (ran) emit RowEnded(msg.sender);
            else emit RowReverted(msg.sender, index);
        }
    }
}
