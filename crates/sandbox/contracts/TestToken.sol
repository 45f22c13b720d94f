// SPDX-License-Identifier: MIT OR Apache-2.0
//
// The built-in chain installs TestToken.hex, so that building sendonce needs no Solidity compiler.
// After a change here, run this in this directory:
//
//   out=$(mktemp -d) && npx --yes solc@0.8.37 --optimize --bin -o "$out" TestToken.sol &&
//     sed 's/^[0-9a-f]\{0,120\}f3fe//' "$out/TestToken_sol_TestToken.bin" > TestToken.hex
//
// The sed command cuts off the empty constructor, which leaves the runtime code.
pragma solidity 0.8.37;

/// An ERC-20 for trying things out. Anybody can mint it.
contract TestToken {
    string public constant name = "Test token";
    string public constant symbol = "TEST";
    uint8 public constant decimals = 6;

    // The chain writes the first three slots directly, so their order is fixed.
    mapping(address => uint256) public balanceOf;
    uint256 public totalSupply;
    address public owner;
    /// While set, transfers return false and move nothing, as some real tokens do in place of reverting.
    bool public returnsFalse;
    mapping(address => mapping(address => uint256)) public allowance;

    event Transfer(address indexed from, address indexed to, uint256 value);
    event Approval(address indexed owner, address indexed spender, uint256 value);

    function setReturnsFalse(bool on) external {
        require(msg.sender == owner, "caller is not the owner");
        returnsFalse = on;
    }

    function mint(address to, uint256 value) external {
        totalSupply += value;
        balanceOf[to] += value;
        emit Transfer(address(0), to, value);
    }

    function approve(address spender, uint256 value) external returns (bool) {
        allowance[msg.sender][spender] = value;
        emit Approval(msg.sender, spender, value);
        return true;
    }

    function transfer(address to, uint256 value) external returns (bool) {
        if (returnsFalse) return false;
        move(msg.sender, to, value);
        return true;
    }

    function transferFrom(address from, address to, uint256 value) external returns (bool) {
        if (returnsFalse) return false;
        require(allowance[from][msg.sender] >= value, "insufficient allowance");
        allowance[from][msg.sender] -= value;
        move(from, to, value);
        return true;
    }

    function move(address from, address to, uint256 value) private {
        require(balanceOf[from] >= value, "transfer amount exceeds balance");
        balanceOf[from] -= value;
        balanceOf[to] += value;
        emit Transfer(from, to, value);
    }
}
