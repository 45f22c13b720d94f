//! A proxy to PostgreSQL that breaks a connection at a chosen statement.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// The statement that ends a transaction, with the byte that ends its message.
pub const COMMIT: &str = "COMMIT\0";

#[derive(Clone, Copy, Debug)]
pub enum Trip {
    /// The server never gets it.
    LoseRequest,
    /// The server runs it, and the client never hears.
    LoseAnswer,
    /// The server never gets it, and is left waiting as for a client that froze.
    Freeze,
}

struct State {
    server: SocketAddr,
    armed: Option<(&'static str, Trip)>,
}

pub struct Tripwire {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    _accepting: JoinSet<()>,
}

impl Tripwire {
    pub async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, state) = (listener.local_addr().unwrap(), Arc::new(Mutex::new(State { server, armed: None })));
        let (mut accepting, shared) = (JoinSet::new(), state.clone());
        accepting.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(forward(client, shared.clone()));
            }
        });
        Self { address, state, _accepting: accepting }
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres?sslmode=disable", self.address)
    }

    /// Trips once, at the next message that holds this text.
    pub fn arm(&self, text: &'static str, trip: Trip) {
        self.state.lock().armed = Some((text, trip));
    }

    pub fn has_tripped(&self) -> bool {
        self.state.lock().armed.is_none()
    }

    /// Sends new connections elsewhere, as after a failover.
    pub fn point_at(&self, server: SocketAddr) {
        self.state.lock().server = server;
    }
}

async fn forward(mut client: TcpStream, state: Arc<Mutex<State>>) -> std::io::Result<()> {
    let address = state.lock().server;
    let mut server = TcpStream::connect(address).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut request, mut answer) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    loop {
        tokio::select! {
            read = server.read(&mut answer) => match read? {
                0 => return Ok(()),
                length => client.write_all(&answer[..length]).await?,
            },
            read = client.read(&mut request) => {
                let sent = &request[..read?];
                let holds = |text: &str| sent.windows(text.len()).any(|part| part == text.as_bytes());
                let trip = state.lock().armed.take_if(|(text, _)| holds(text));
                match trip {
                    None if sent.is_empty() => return Ok(()),
                    None => server.write_all(sent).await?,
                    Some((_, Trip::LoseRequest)) => return Ok(()),
                    Some((_, Trip::LoseAnswer)) => {
                        server.write_all(sent).await?;
                        return server.read(&mut answer).await.map(drop);
                    }
                    Some((_, Trip::Freeze)) => std::future::pending().await,
                }
            }
        }
    }
}
