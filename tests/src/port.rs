//! Reserves a loopback port for one test, even while the process that listens on it restarts.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the ephemeral range, which the kernel assigns to outgoing connections and to listeners on port 0.
const PORT_RANGE: Range<u16> = 20_000..32_000;

pub struct Port {
    pub address: SocketAddr,
    /// Binding the same port number in UDP excludes other tests, in any process.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let try_bind = |_| {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(PORT_RANGE)));
            let _lock = UdpSocket::bind(address).ok()?;
            TcpListener::bind(address).ok().map(|_| Self { address, _lock })
        };
        (0..100).find_map(try_bind).context("no loopback port is free")
    }
}
