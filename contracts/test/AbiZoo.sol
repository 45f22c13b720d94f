// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

/// One of each kind of argument, result, error and event.
contract AbiZoo {
    struct Order {
        address to;
        uint256 amount;
        string note;
    }

    uint256 public unsignedValue;
    int256 public signedValue;
    string public text;

    event Stored(address indexed by, uint256 value);
    event Noted(string indexed topic, string text);
    event Ordered(Order order, uint256[] parts);
    event Deposited(address indexed from, uint256 value);

    error TooMuch(uint256 asked, uint256 limit);

    function store(uint256 value) external {
        unsignedValue = value;
        emit Stored(msg.sender, value);
    }

    function store(string calldata value) external {
        text = value;
        emit Noted(value, value);
    }

    function store(uint256 value, int256 signed) external {
        unsignedValue = value;
        signedValue = signed;
        emit Stored(msg.sender, value);
    }

    function place(Order calldata order, uint256[] calldata parts) external {
        emit Ordered(order, parts);
    }

    function deposit() external payable {
        emit Deposited(msg.sender, msg.value);
    }

    function failWithReason(string calldata reason) external {
        text = reason;
        revert(reason);
    }

    function failWithPanic() external {
        unsignedValue = 1 / (unsignedValue - unsignedValue);
    }

    function failWithCustomError(uint256 asked) external {
        unsignedValue = asked;
        revert TooMuch(asked, 100);
    }

    function failSilently() external {
        unsignedValue = 0;
        revert();
    }

    function echoIntegers(uint256 big, int256 signed, uint8 small) external pure returns (uint256, int256, uint8) {
        return (big, signed, small);
    }

    function echoBytes(bytes calldata data, bytes32 word) external pure returns (bytes memory, bytes32) {
        return (data, word);
    }

    function echoArrays(
        uint256[][] calldata rows,
        bool[2] calldata pair
    ) external pure returns (uint256[][] memory, bool[2] memory) {
        return (rows, pair);
    }

    function echoOrders(Order[] calldata orders) external pure returns (Order[] memory) {
        return orders;
    }

    function extremes() external pure returns (uint256 largest, int256 smallest) {
        return (type(uint256).max, type(int256).min);
    }
}
