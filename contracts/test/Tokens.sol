// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

/// What the test tokens share. Anyone may mint.
abstract contract Ledger {
    string public name = "Test token";
    string public symbol = "TEST";
    uint8 public decimals;
    uint256 public totalSupply;
    mapping(address owner => uint256 amount) public balanceOf;
    mapping(address owner => mapping(address spender => uint256 amount)) public allowance;

    event Transfer(address indexed from, address indexed to, uint256 value);
    event Approval(address indexed owner, address indexed spender, uint256 value);

    constructor(uint8 decimals_) {
        decimals = decimals_;
    }

    function mint(address to, uint256 amount) external {
        totalSupply += amount;
        balanceOf[to] += amount;
        emit Transfer(address(0), to, amount);
    }

    function approve(address spender, uint256 amount) external returns (bool) {
        allowance[msg.sender][spender] = amount;
        emit Approval(msg.sender, spender, amount);
        return true;
    }

    function _move(address from, address to, uint256 amount) internal {
        require(balanceOf[from] >= amount, "balance too low");
        balanceOf[from] -= amount;
        balanceOf[to] += amount;
        emit Transfer(from, to, amount);
    }
}

/// An ERC-20 whose transfers can be switched to return false, or to revert.
contract Token is Ledger {
    bool public returnsFalse;
    bool public reverts;

    constructor(uint8 decimals_) Ledger(decimals_) {}

    function setReturnsFalse(bool on) external {
        returnsFalse = on;
    }

    function setReverts(bool on) external {
        reverts = on;
    }

    function transfer(address to, uint256 amount) external returns (bool) {
        return _transfer(msg.sender, to, amount);
    }

    function transferFrom(address from, address to, uint256 amount) external returns (bool moved) {
        require(allowance[from][msg.sender] >= amount, "allowance too low");
        moved = _transfer(from, to, amount);
        if (moved) allowance[from][msg.sender] -= amount;
    }

    function _transfer(address from, address to, uint256 amount) private returns (bool) {
        require(!reverts, "token is paused");
        if (returnsFalse) return false;
        _move(from, to, amount);
        return true;
    }
}

/// Like USDT, its `transfer` returns nothing.
contract NoReturnToken is Ledger {
    constructor(uint8 decimals_) Ledger(decimals_) {}

    function transfer(address to, uint256 amount) external {
        _move(msg.sender, to, amount);
    }
}

/// Keeps one hundredth of each transfer, and logs that fee first.
contract FeeToken is Ledger {
    constructor(uint8 decimals_) Ledger(decimals_) {}

    function transfer(address to, uint256 amount) external returns (bool) {
        uint256 fee = amount / 100;
        _move(msg.sender, address(this), fee);
        _move(msg.sender, to, amount - fee);
        return true;
    }
}

/// Moves a hundredth of what it is asked to.
contract StingyToken is Ledger {
    constructor(uint8 decimals_) Ledger(decimals_) {}

    function transfer(address to, uint256 amount) external returns (bool) {
        _move(msg.sender, to, amount / 100);
        return true;
    }
}

/// Keeps allowances of its own on top of a token's, under the selectors that Permit2 uses.
contract AllowanceKeeper {
    mapping(address owner => mapping(address token => mapping(address spender => uint160 amount))) public allowance;

    function approve(address token, address spender, uint160 amount, uint48) external {
        allowance[msg.sender][token][spender] = amount;
    }

    function transferFrom(address from, address to, uint160 amount, address token) external {
        allowance[from][token][msg.sender] -= amount;
        require(Token(token).transferFrom(from, to, amount));
    }
}

/// Treats each recipient in a way of its own, by either kind of transfer.
contract MoodyToken is Ledger {
    enum Mood { Plain, Blocklisted, ReturnsNothing, ReturnsFalse, TakesFee, BurnsGas, CallsBack }

    mapping(address recipient => Mood mood) public moodFor;

    constructor(uint8 decimals_) Ledger(decimals_) {}

    function setMood(address recipient, Mood mood) external {
        moodFor[recipient] = mood;
    }

    function transfer(address to, uint256 amount) external returns (bool) {
        return _transfer(msg.sender, to, amount);
    }

    function transferFrom(address from, address to, uint256 amount) external returns (bool) {
        allowance[from][msg.sender] -= amount;
        return _transfer(from, to, amount);
    }

    function _transfer(address from, address to, uint256 amount) private returns (bool) {
        Mood mood = moodFor[to];
        require(mood != Mood.Blocklisted, "the recipient is blocklisted");
        if (mood == Mood.ReturnsFalse) return false;
        while (mood == Mood.BurnsGas) ++totalSupply;
        if (mood == Mood.CallsBack) {
            (bool called,) = msg.sender.call(abi.encodeWithSignature("pay(address,bytes)", address(0), new bytes(78)));
            require(called, "the call back failed");
        }
        uint256 fee = mood == Mood.TakesFee ? amount / 100 : 0;
        if (fee > 0) _move(from, address(this), fee);
        _move(from, to, amount - fee);
        if (mood == Mood.ReturnsNothing) {
            assembly {
                return(0, 0)
            }
        }
        return true;
    }
}
