// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

import {Ledger} from "./Tokens.sol";

/// Like Tether Gold, it returns false from a transfer that worked.
contract FalseOnSuccessToken is Ledger {
    constructor(uint8 decimals_) Ledger(decimals_) {}

    function transfer(address to, uint256 amount) external returns (bool) {
        _move(msg.sender, to, amount);
        return false;
    }
}

/// A token with no decimals and no symbol.
contract BareToken {
    mapping(address owner => uint256 amount) public balanceOf;

    event Transfer(address indexed from, address indexed to, uint256 value);

    constructor(address holder) {
        balanceOf[holder] = 1000;
    }

    function transfer(address to, uint256 amount) external returns (bool) {
        balanceOf[msg.sender] -= amount;
        balanceOf[to] += amount;
        emit Transfer(msg.sender, to, amount);
        return true;
    }
}

/// As much of an ERC-721 as a transfer needs.
contract Collectible {
    mapping(uint256 id => address owner) public ownerOf;
    mapping(address owner => uint256 count) public balanceOf;

    event Transfer(address indexed from, address indexed to, uint256 indexed tokenId);

    constructor(address holder, uint256 id) {
        ownerOf[id] = holder;
        balanceOf[holder] = 1;
    }

    function transferFrom(address from, address to, uint256 id) external {
        require(from == msg.sender && ownerOf[id] == from, "not the owner");
        ownerOf[id] = to;
        --balanceOf[from];
        ++balanceOf[to];
        emit Transfer(from, to, id);
    }

    function supportsInterface(bytes4 id) external pure returns (bool) {
        return id == 0x80ac58cd;
    }
}

/// Stands in for the OP stack's oracle, at 1,000 wei a byte.
contract L1FeeOracle {
    function getL1Fee(bytes calldata transaction) external pure returns (uint256) {
        return transaction.length * 1000;
    }
}

/// Charges a whole coin and 7,000 gwei for each unit of gas, and no L1 fee.
contract OperatorFeeOracle {
    function getL1Fee(bytes calldata) external pure returns (uint256) {
        return 0;
    }

    function getOperatorFee(uint256 gasUsed) external pure returns (uint256) {
        return 1 ether + gasUsed * 7000 gwei;
    }
}

/// Succeeds even if its inner call runs out of gas.
contract Swallower {
    uint256[] public filled;

    function fill() external {
        for (uint256 index = 1; index <= 40; index++) filled.push(index);
    }

    function tryToFill() external {
        try this.fill() {} catch {}
    }

    function count() external view returns (uint256) {
        return filled.length;
    }
}
