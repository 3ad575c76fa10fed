//! Listening, and serving HTTP within limits.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::AbortHandle;

/// The content type of a page of metrics.
pub const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PUBLIC_CONNECTIONS: usize = 128;
const POD_CONNECTIONS: usize = 1024;
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// For a second of heartbeats from a thousand holders. The kernel may allow less.
const RECEIVE_BUFFER: usize = 2 << 20;
const BACKLOG: i32 = 1024;
/// The pause after a failed accept, such as when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Listens on every address of both families, or of IPv4 where the kernel has no IPv6.
pub fn everywhere(port: u16) -> io::Result<TcpListener> {
    let socket = bind_everywhere(Type::STREAM, port)?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

pub fn udp_everywhere(port: u16) -> io::Result<UdpSocket> {
    let socket = bind_everywhere(Type::DGRAM, port)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    UdpSocket::from_std(socket.into())
}

fn bind_everywhere(kind: Type, port: u16) -> io::Result<Socket> {
    let (socket, address) = match Socket::new(Domain::IPV6, kind, None) {
        Ok(socket) => socket.set_only_v6(false).map(|()| (socket, Ipv6Addr::UNSPECIFIED.into()))?,
        Err(_) => (Socket::new(Domain::IPV4, kind, None)?, Ipv4Addr::UNSPECIFIED.into()),
    };
    socket.set_reuse_address(kind == Type::STREAM)?;
    socket.set_nonblocking(true)?;
    socket.bind(&SocketAddr::new(address, port).into())?;
    Ok(socket)
}

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) if stream.set_nodelay(true).is_ok() => return stream,
            Ok(_) => {}
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// Who can reach a server, which decides what it does when it is full.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// An open connection may hold a lock, so the newcomer is turned away.
    Pod,
    /// The oldest connection is closed, so that idle ones cannot keep the kubelet's probes out.
    Anyone,
}

/// Serves `routes` for ever.
pub async fn serve(listener: TcpListener, routes: Router, audience: Audience) {
    let limit = if audience == Audience::Pod { POD_CONNECTIONS } else { PUBLIC_CONNECTIONS };
    let mut open = VecDeque::<AbortHandle>::new();
    loop {
        let stream = accept(&listener).await;
        open.retain(|connection| !connection.is_finished());
        if open.len() >= limit {
            match audience {
                Audience::Pod => continue,
                Audience::Anyone => open.drain(..1).for_each(|oldest| oldest.abort()),
            }
        }
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        open.push_back(tokio::spawn(connection).abort_handle());
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn idle_connections_do_not_keep_a_probe_out() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, Router::new(), Audience::Anyone));
        let mut idle = Vec::new();
        for _ in 0..PUBLIC_CONNECTIONS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        let (mut probe, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
        probe.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
        probe.read_to_string(&mut answer).await.unwrap();
        assert!(answer.starts_with("HTTP/1.0 404"), "{answer}");
        let closed = tokio::time::timeout(HEADER_TIMEOUT / 2, idle[0].read(&mut [0])).await;
        assert_eq!(closed.unwrap().unwrap(), 0);
    }
}
