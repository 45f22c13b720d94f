// SPDX-License-Identifier: MIT OR Apache-2.0
//
// The built-in chain installs Deployer.hex. TestToken.sol says how such a file is made.
pragma solidity 0.8.37;

/// Stands in for the deterministic deployment proxy of public chains. It takes a salt, and then the creation code.
contract Deployer {
    fallback(bytes calldata input) external returns (bytes memory) {
        (bytes32 salt, bytes memory code) = (bytes32(input[:32]), input[32:]);
        address made;
        assembly {
            made := create2(0, add(code, 32), mload(code), salt)
        }
        require(made != address(0), "it cannot be deployed");
        return abi.encodePacked(made);
    }
}
