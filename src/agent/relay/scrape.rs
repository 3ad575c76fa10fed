//! Prometheus scrapes every pod. Relaying that would multiply the app's metrics, so a standby answers itself.

use std::io;
use std::net::{IpAddr, SocketAddr};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const HEADER: &str = "x-prometheus-scrape-timeout-seconds";
/// Enough for a service account's token among the headers.
const LONGEST_REQUEST: usize = 8192;
const EMPTY_PAGE: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\
    Content-Length: 0\r\nConnection: close\r\n\r\n";

/// Waits for the client's first bytes, and leaves them unread.
pub async fn is_scrape(client: &TcpStream) -> bool {
    // A buffer is needed only once there is something to see.
    if !matches!(client.peek(&mut [0]).await, Ok(1)) {
        return false;
    }
    let mut opening = vec![0; LONGEST_REQUEST];
    let (Ok(length), Ok(own)) = (client.peek(&mut opening).await, client.local_addr()) else { return false };
    asks_for(&opening[..length], own.ip())
}

pub async fn answer(client: &mut TcpStream) -> io::Result<()> {
    // Closing with the request unread would reset the connection.
    let _ = client.read(&mut vec![0; LONGEST_REQUEST]).await?;
    client.write_all(EMPTY_PAGE).await
}

/// A scrape through a Service names that, and is meant for the app.
fn asks_for(opening: &[u8], own: IpAddr) -> bool {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    if !request.parse(opening).is_ok_and(|status| status.is_complete()) {
        return false;
    }
    let header = |name: &str| request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
    let host = header("host").and_then(|host| str::from_utf8(host.value).ok()).unwrap_or_default();
    let address =
        host.parse().map(|it: SocketAddr| it.ip()).or_else(|_| host.trim_matches(['[', ']']).parse());
    header(HEADER).is_some() && address == Ok(own.to_canonical())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_scrape_of_this_pods_own_address_is_one() {
        let mark = "X-Prometheus-Scrape-Timeout-Seconds: 10\r\n";
        for (own, host, mark, is_scrape) in [
            ("::ffff:10.0.0.1", "10.0.0.1:8080", mark, true),
            ("10.0.0.1", "10.0.0.1", mark, true),
            ("fd00::1", "[fd00::1]:8080", mark, true),
            ("fd00::1", "[fd00::1]", mark, true),
            ("10.0.0.1", "10.0.0.1:8080", "", false),
            ("10.0.0.1", "10.96.0.1:8080", mark, false),
            ("10.0.0.1", "app.default.svc:8080", mark, false),
        ] {
            let request = format!("GET /metrics HTTP/1.1\r\nHost: {host}\r\n{mark}\r\n");
            assert_eq!(super::asks_for(request.as_bytes(), own.parse().unwrap()), is_scrape, "{request}");
        }
    }
}
