// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

/// @title Refuses a second call for the same piece of work
/// @author The sendonce authors
/// @notice Inherit this, say who may call in `_isAuthorizedSender`, and put `once(workId)` on the function to guard.
/// Work ids are kept per sender, so nobody can use up an id that another sender is about to use.
abstract contract SendOnceGuard {
    /// @notice The block in which `sender` did the work, or zero if it has not.
    mapping(address sender => mapping(bytes32 workId => uint256 blockNumber)) public workDoneAt;

    /// @notice The work was done. sendonce takes this event as evidence.
    /// @param sender The caller of the guarded function.
    /// @param workId The id that is now used up for that caller.
    event WorkDone(address indexed sender, bytes32 indexed workId);

    error WorkAlreadyDone(bytes32 workId);
    error SenderNotAuthorized(address sender);

    /// @dev The id is recorded before the body runs, which stops re-entry too. If the body reverts, the id stays free.
    modifier once(bytes32 workId) {
        if (!_isAuthorizedSender(msg.sender)) revert SenderNotAuthorized(msg.sender);
        if (workDoneAt[msg.sender][workId] != 0) revert WorkAlreadyDone(workId);
        workDoneAt[msg.sender][workId] = block.number;
        emit WorkDone(msg.sender, workId);
        _;
    }

    /// @notice Says who may call the guarded functions. Each sender that it admits has its own set of work ids.
    /// @param sender The caller.
    /// @return Whether the caller is allowed.
    function _isAuthorizedSender(address sender) internal view virtual returns (bool);
}
