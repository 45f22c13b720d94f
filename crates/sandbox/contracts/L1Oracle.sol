// SPDX-License-Identifier: MIT OR Apache-2.0
//
// The built-in chain installs L1Oracle.hex. After a change here, run this in this directory:
//
//   out=$(mktemp -d) && npx --yes solc@0.8.37 --optimize --bin -o "$out" L1Oracle.sol &&
//     sed 's/^[0-9a-f]\{0,120\}f3fe//' "$out/L1Oracle_sol_L1Oracle.bin" > L1Oracle.hex
pragma solidity 0.8.37;

/// The two fee queries of the OP stack's gas price oracle, over a flat price per byte.
contract L1Oracle {
    uint256 private constant SIGNATURE_BYTES = 68;

    // The chain writes this slot directly.
    uint256 public feePerByte;

    function getL1Fee(bytes calldata unsignedTx) external view returns (uint256) {
        return getL1FeeUpperBound(unsignedTx.length);
    }

    function getL1FeeUpperBound(uint256 unsignedSize) public view returns (uint256) {
        return (unsignedSize + SIGNATURE_BYTES) * feePerByte;
    }
}
