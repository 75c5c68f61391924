//! Ports for programs that must be told theirs in advance.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Mutex;

/// Below the range from which the kernel picks, so that no outgoing connection takes one meanwhile.
const PORTS: std::ops::Range<u16> = 20_000..32_000;

/// Holding the UDP port of the same number reserves a TCP port against other tests, in this process or another.
static RESERVED: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());

/// A loopback address that stays the caller's until the tests end, also across restarts of its listener.
pub fn free_address() -> SocketAddr {
    let addresses = std::iter::repeat_with(|| SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(PORTS))));
    let reservation = addresses
        .take(1000)
        .find_map(|address| UdpSocket::bind(address).ok().filter(|_| is_unused(address)))
        .expect("no free port on loopback");
    let address = reservation.local_addr().unwrap();
    RESERVED.lock().unwrap().push(reservation);
    address
}

/// The socket never listens, so a copy that a process forked just now still holds is in nobody's way.
fn is_unused(address: SocketAddr) -> bool {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).and_then(|()| socket.bind(address)).is_ok()
}
