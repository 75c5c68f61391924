//! A TCP relay on loopback, to take a server away from one process while others still reach it.

use std::net::SocketAddr;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::Background;

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Up,
    Cut,
    Stalled,
}

pub struct Relay {
    address: SocketAddr,
    link: watch::Sender<Link>,
    _accepting: Background,
}

impl Relay {
    pub async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (link, state) = watch::channel(Link::Up);
        let accepting = Background::run(async move {
            let mut connections = JoinSet::new();
            loop {
                let (client, _) = listener.accept().await.unwrap();
                connections.spawn(carry(client, server, state.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { address, link, _accepting: accepting }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes every connection, and each new one at once, as if the server had died.
    pub fn cut(&self) {
        self.link.send_replace(Link::Cut);
    }

    /// Keeps connections open and carries nothing, as a partition does. What was sent arrives after [`Self::mend`].
    pub fn stall(&self) {
        self.link.send_replace(Link::Stalled);
    }

    pub fn mend(&self) {
        self.link.send_replace(Link::Up);
    }
}

async fn carry(mut client: TcpStream, server: SocketAddr, mut link: watch::Receiver<Link>) {
    let copying = async {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        copy_bidirectional(&mut client, &mut server).await
    };
    tokio::pin!(copying);
    loop {
        let state = *link.borrow_and_update();
        if state == Link::Cut {
            return;
        }
        tokio::select! {
            biased;
            changed = link.changed() => if changed.is_err() { return },
            _ = &mut copying, if state == Link::Up => return,
        }
    }
}
