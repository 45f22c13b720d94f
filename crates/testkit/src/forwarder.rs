//! One address in front of changing servers, like the virtual address of a database that fails over.

use std::net::SocketAddr;

use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::http::Listener;

pub struct Forwarder {
    target: watch::Sender<Option<SocketAddr>>,
    listener: Listener,
}

impl Forwarder {
    pub async fn start(target: SocketAddr) -> Self {
        let (target, targets) = watch::channel(Some(target));
        let listener = Listener::tcp(move |client| carry(client, targets.clone())).await;
        Self { target, listener }
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// `url`, with the forwarder's address in place of the server's.
    pub fn url(&self, url: &str) -> String {
        let mut url: reqwest::Url = url.parse().expect("a URL");
        url.set_ip_host(self.address().ip()).and(url.set_port(Some(self.address().port()))).expect("a URL with a host");
        url.into()
    }

    /// Breaks the open connections, and sends new ones to `target`.
    pub fn switch_to(&self, target: SocketAddr) {
        self.target.send_replace(Some(target));
    }

    /// Breaks the open connections, and closes new ones, until the next `switch_to`.
    pub fn cut(&self) {
        self.target.send_replace(None);
    }
}

async fn carry(mut client: TcpStream, mut targets: watch::Receiver<Option<SocketAddr>>) {
    let Some(target) = *targets.borrow_and_update() else { return };
    let Ok(mut server) = TcpStream::connect(target).await else { return };
    let _ = server.set_nodelay(true);
    tokio::select! {
        biased;
        _ = targets.changed() => {}
        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
    }
}
