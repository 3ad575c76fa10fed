//! Prometheus scrapes every pod. Relaying that would multiply the app's metrics, so a standby answers itself.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::sys::socket::{MsgFlags, recv};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::TcpStream;

const HEADER: &str = "x-prometheus-scrape-timeout-seconds";
/// Enough for a service account's token among the headers.
const LONGEST_REQUEST: usize = 8192;
const EMPTY_PAGE: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\
    Content-Length: 0\r\nConnection: close\r\n\r\n";

/// Waits for the client's first bytes, and leaves them unread.
pub async fn is_scrape(client: &TcpStream) -> bool {
    // The buffer is on the stack, so a connection that waits has none.
    let peek = || {
        let mut opening = [0; LONGEST_REQUEST];
        let length = recv(client.as_raw_fd(), &mut opening, MsgFlags::MSG_PEEK)?;
        let target = scraped_address(&opening[..length]);
        Ok(target.is_some() && target == Some(client.local_addr()?.ip().to_canonical()))
    };
    client.async_io(Interest::READABLE, peek).await.unwrap_or(false)
}

pub async fn answer(client: &mut TcpStream) -> io::Result<()> {
    // Closing with the request unread would reset the connection.
    let _ = client.read(&mut vec![0; LONGEST_REQUEST]).await?;
    client.write_all(EMPTY_PAGE).await
}

/// A scrape through a Service names that, and is meant for the app.
fn scraped_address(opening: &[u8]) -> Option<IpAddr> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(opening).ok().filter(httparse::Status::is_complete)?;
    let header = |name: &str| request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
    let host = str::from_utf8(header(HEADER).and(header("host"))?.value).ok()?;
    host.parse().map(|it: SocketAddr| it.ip()).or_else(|_| host.trim_matches(['[', ']']).parse()).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_scrape_of_this_pods_own_address_is_one() {
        let mark = "X-Prometheus-Scrape-Timeout-Seconds: 10\r\n";
        for (own, host, mark, is_scrape) in [
            ("10.0.0.1", "10.0.0.1:8080", mark, true),
            ("10.0.0.1", "10.0.0.1", mark, true),
            ("fd00::1", "[fd00::1]:8080", mark, true),
            ("fd00::1", "[fd00::1]", mark, true),
            ("10.0.0.1", "10.0.0.1:8080", "", false),
            ("10.0.0.1", "10.96.0.1:8080", mark, false),
            ("10.0.0.1", "app.default.svc:8080", mark, false),
        ] {
            let request = format!("GET /metrics HTTP/1.1\r\nHost: {host}\r\n{mark}\r\n");
            assert_eq!(
                super::scraped_address(request.as_bytes()) == own.parse().ok(),
                is_scrape,
                "{request}"
            );
        }
    }
}
