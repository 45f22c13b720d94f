// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

/// Counts its calls, and can be switched to revert.
contract Counter {
    uint256 public count;
    bool public reverts;

    event Incremented(address indexed by, uint256 count);

    function setReverts(bool on) external {
        reverts = on;
    }

    function increment() external {
        require(!reverts, "counter is switched off");
        emit Incremented(msg.sender, ++count);
    }
}

/// Refuses `release` until a given time.
contract TimeLock {
    uint256 public dueAt;
    uint256 public releases;

    error NotYetDue(uint256 dueAt);

    constructor(uint256 delaySeconds) {
        dueAt = block.timestamp + delaySeconds;
    }

    function release() external {
        if (block.timestamp < dueAt) revert NotYetDue(dueAt);
        ++releases;
    }
}

/// Takes coin, and can be switched to refuse it.
contract Receiver {
    bool public refuses;

    receive() external payable {
        require(!refuses, "coin refused");
    }

    function setRefuses(bool on) external {
        refuses = on;
    }
}

/// Keeps the coin that it is deployed with.
contract Endowed {
    error NoOwner();

    address public owner;

    constructor(address owner_) payable {
        if (owner_ == address(0)) revert NoOwner();
        owner = owner_;
    }
}
