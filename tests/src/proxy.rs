//! A loopback TCP proxy that simulates network faults for one process or one cluster route.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// How often a delayed link forwards its buffered data.
const FORWARD_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
enum LinkState {
    Open,
    Delayed,
    Stalled,
    Disconnected,
}

/// Listens on one address for each target. All share one `LinkState`. Dropping the proxy closes them.
pub struct Proxy {
    addresses: Vec<SocketAddr>,
    link_state: watch::Sender<LinkState>,
    _listeners: JoinSet<()>,
}

impl Proxy {
    pub async fn start(targets: impl IntoIterator<Item = SocketAddr>) -> Result<Self> {
        let link_state = watch::Sender::new(LinkState::Open);
        let (mut addresses, mut _listeners) = (Vec::new(), JoinSet::new());
        for target in targets {
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            addresses.push(listener.local_addr()?);
            let link_state = link_state.subscribe();
            _listeners.spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(forward_connection(client, target, link_state.clone()));
                }
            });
        }
        Ok(Self { addresses, link_state, _listeners })
    }

    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// The value for `NATS_URL`.
    pub fn url(&self) -> String {
        format_nats_url(self.addresses.iter().copied())
    }

    /// Closes every open connection, and every new one as it is accepted.
    pub fn disconnect(&self) {
        self.link_state.send_replace(LinkState::Disconnected);
    }

    /// Stops forwarding without closing connections. Buffered data is delivered after [`Self::restore`].
    pub fn stall(&self) {
        self.link_state.send_replace(LinkState::Stalled);
    }

    /// Forwards data only every `FORWARD_INTERVAL`.
    pub fn add_latency(&self) {
        self.link_state.send_replace(LinkState::Delayed);
    }

    pub fn restore(&self) {
        self.link_state.send_replace(LinkState::Open);
    }
}

pub(crate) fn format_nats_url(addresses: impl Iterator<Item = SocketAddr>) -> String {
    addresses.map(|address| format!("nats://{address}")).collect::<Vec<_>>().join(",")
}

async fn forward_connection(
    mut client: TcpStream,
    target: SocketAddr,
    mut link_state: watch::Receiver<LinkState>,
) {
    let mut copy = std::pin::pin!(async {
        let mut server = TcpStream::connect(target).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        copy_bidirectional(&mut client, &mut server).await
    });
    loop {
        let state = *link_state.borrow_and_update();
        if state == LinkState::Disconnected {
            return;
        }
        tokio::select! {
            biased;
            changed = link_state.changed() => if changed.is_err() { return },
            _ = &mut copy, if state == LinkState::Open => return,
            () = tokio::time::sleep(FORWARD_INTERVAL), if state == LinkState::Delayed => {
                if futures_util::poll!(&mut copy).is_ready() {
                    return;
                }
            }
        }
    }
}
