// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

import {SendOnceGuard} from "../SendOnceGuard.sol";

/// @title A job that runs at most once in each UTC day
/// @author The sendonce authors
/// @notice The work id comes from the chain's date, so a second run is refused whatever idempotency key it has.
contract OnceADay is SendOnceGuard {
    /// @notice The one account that may run the job.
    address public immutable KEEPER;

    /// @notice How often the job has run.
    uint256 public runs;

    constructor(address keeper) {
        KEEPER = keeper;
    }

    /// @notice Runs today's job.
    function run() external once(today()) {
        ++runs;
    }

    /// @notice Names today's job.
    /// @return The number of whole days since 1970, as a work id.
    function today() public view returns (bytes32) {
        return bytes32(block.timestamp / 1 days);
    }

    /// @notice Admits the one account that was named at deployment.
    /// @param sender The caller.
    /// @return Whether the caller is allowed.
    function _isAuthorizedSender(address sender) internal view override returns (bool) {
        return sender == KEEPER;
    }
}
