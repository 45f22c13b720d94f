// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

import {SendOnceGuard} from "../SendOnceGuard.sol";

/// @title Holds coin, and pays it out once for each work id
/// @author The sendonce authors
/// @notice Call `pay` through sendonce with `guard` set, and "$workId" as the first argument.
contract GuardedPayout is SendOnceGuard {
    /// @notice The one account that may pay.
    address public immutable PAYER;

    error PaymentRefused(address recipient);

    constructor(address payer) {
        PAYER = payer;
    }

    /// @notice Takes deposits from anyone.
    receive() external payable {}

    /// @notice Pays from this contract's balance.
    /// @param workId Names the payment.
    /// @param recipient Who is paid.
    /// @param amount How much, in wei.
    function pay(bytes32 workId, address recipient, uint256 amount) external once(workId) {
        (bool paid, ) = recipient.call{value: amount}("");
        if (!paid) revert PaymentRefused(recipient);
    }

    /// @notice Admits the one account that was named at deployment.
    /// @param sender The caller.
    /// @return Whether the caller is allowed.
    function _isAuthorizedSender(address sender) internal view override returns (bool) {
        return sender == PAYER;
    }
}
