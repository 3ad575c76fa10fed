//! A TCP relay that can fall silent, as a firewall does: it drops bytes and closes nothing.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

pub struct Cable {
    pub address: SocketAddr,
    /// Whether it is cut. Each time that this is set, the connections so far go silent for good.
    pub cut: watch::Sender<bool>,
    received: Arc<AtomicUsize>,
    _runtime: Runtime,
}

impl Cable {
    pub fn to(server: SocketAddr) -> Self {
        Self::from(Ipv4Addr::LOCALHOST.into(), server)
    }

    pub fn from(entrance: IpAddr, server: SocketAddr) -> Self {
        let (runtime, cut) = (super::runtime(), watch::Sender::new(false));
        let listener = runtime.block_on(TcpListener::bind((entrance, 0))).unwrap();
        let (address, switch) = (listener.local_addr().unwrap(), cut.clone());
        let received = Arc::<AtomicUsize>::default();
        let count = received.clone();
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, server, switch.subscribe(), count.clone()));
            }
        });
        Self { address, cut, received, _runtime: runtime }
    }

    /// The bytes that the server has sent.
    #[allow(dead_code, reason = "a build may lack the servers")]
    pub fn received(&self) -> usize {
        self.received.load(Ordering::Relaxed)
    }

    pub fn cut(&self) {
        self.cut.send_replace(true);
    }

    /// New connections work, and those so far are silent.
    pub fn reconnect(&self) {
        self.cut.send_replace(false);
    }
}

async fn carry(
    mut client: TcpStream,
    server: SocketAddr,
    mut cut: watch::Receiver<bool>,
    received: Arc<AtomicUsize>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let answers = async {
        let mut buffer = vec![0; 64 * 1024];
        while let count @ 1.. = from_server.read(&mut buffer).await? {
            received.fetch_add(count, Ordering::Relaxed);
            to_client.write_all(&buffer[..count]).await?;
        }
        Ok(())
    };
    if !*cut.borrow() {
        tokio::select! {
            biased;
            _ = cut.changed() => {}
            ended = tokio::io::copy(&mut from_client, &mut to_server) => return ended.map(drop),
            ended = answers => return ended,
        }
    }
    std::future::pending().await
}
