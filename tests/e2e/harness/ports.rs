//! Free ports, for programs that must be given a port number in advance.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Mutex;

/// Below the kernel's ephemeral range, so that an outgoing connection cannot take a port before it is used.
const PORTS: std::ops::Range<u16> = 20_000..32_000;

/// A test reserves a TCP port by binding the UDP port of the same number. That also works across processes.
static RESERVED: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());

/// A loopback address that stays reserved until the tests end, even while its listener restarts.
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

/// The socket never listens, so it blocks nobody even if a process forked at this moment inherits it.
fn is_unused(address: SocketAddr) -> bool {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).and_then(|()| socket.bind(address)).is_ok()
}
