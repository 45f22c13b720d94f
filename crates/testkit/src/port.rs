//! Ports for child processes, which may restart and need theirs again.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::ops::Range;

/// Below the ports that the system hands out by itself, so no outgoing connection takes one meanwhile.
const PORTS: Range<u16> = 21_000..26_000;

/// A loopback port that no other test uses while this value lives.
pub struct Port {
    number: u16,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Self {
        let first = fastrand::u16(PORTS);
        (first..PORTS.end).chain(PORTS.start..first).find_map(Self::try_reserve).expect("a free port")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let lock = crate::tools::lock_file(&number.to_string());
        lock.try_lock().ok()?;
        let port = Self { number, _lock: lock };
        // A trial bind could be inherited by a child that another thread is starting, and keep the port busy.
        TcpStream::connect(port.address()).is_err().then_some(port)
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}
