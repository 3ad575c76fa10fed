//! TLS for a client that takes only an address, and whose own TLS would bring a second cryptography library.

use std::net::{Ipv4Addr, SocketAddr};

use futures::FutureExt;
use futures::future::BoxFuture;
use nix::sys::socket::{SockaddrIn, getsockname};
use tokio::net::TcpListener;

use crate::store::server::{Address, Host, StoreResult, dial};

/// A loopback address, and the future that carries one connection to it on to `host`.
pub async fn open(address: &Address, host: &Host) -> StoreResult<(String, BoxFuture<'static, ()>)> {
    let mut server = dial::stream(address, host, &[]).await?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(dial::unreachable)?;
    let entrance = listener.local_addr().map_err(dial::unreachable)?;
    let carry = async move {
        let (mut client, peer) = listener.accept().await?;
        drop(listener);
        // Another process must not get to speak under our certificate.
        if is_ours(peer)? {
            client.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await?;
        }
        Ok::<_, std::io::Error>(())
    };
    Ok((entrance.to_string(), carry.map(drop).boxed()))
}

fn is_ours(socket: SocketAddr) -> std::io::Result<bool> {
    let open = std::fs::read_dir("/dev/fd")?.filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok());
    let mut addresses = open.filter_map(|descriptor| getsockname::<SockaddrIn>(descriptor).ok());
    Ok(addresses.any(|address| SocketAddr::from(address) == socket))
}

#[cfg(test)]
mod tests {
    #[test]
    fn tells_this_process_from_others() {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap();
        assert!(super::is_ours(address).unwrap());
        drop(socket);
        assert!(!super::is_ours(address).unwrap());
    }
}
