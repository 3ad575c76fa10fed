//! Moves bytes from one socket to another. An idle connection holds no buffer.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, Read};

use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;

const CHUNK: usize = 64 * 1024;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; CHUNK]);
}

/// Returns at the end of `from`.
pub async fn copy(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    loop {
        poll_fn(|context| from.poll_read_ready(context)).await?;
        let (length, unsent) = BUFFER.with_borrow_mut(|buffer| {
            let Some(length) = read(from, buffer)? else { return Ok((None, Vec::new())) };
            let sent =
                if length == 0 { 0 } else { unless_blocked(to.try_write(&buffer[..length]))?.unwrap_or(0) };
            io::Result::Ok((Some(length), buffer[sent..length].to_vec()))
        })?;
        let mut rest = &unsent[..];
        while !rest.is_empty() {
            poll_fn(|context| to.poll_write_ready(context)).await?;
            rest = &rest[unless_blocked(to.try_write(rest))?.unwrap_or(0)..];
        }
        match length {
            Some(0) => return Ok(()),
            #[cfg(target_os = "linux")]
            Some(CHUNK) => Box::pin(splice_burst(from, to)).await?,
            _ => {}
        }
    }
}

/// A short read has emptied the socket. Telling tokio so spares a second read for each message.
fn read(from: &TcpStream, buffer: &mut [u8]) -> io::Result<Option<usize>> {
    let mut length = None;
    unless_blocked(from.try_io(Interest::READABLE, || {
        let read = *length.insert((&*SockRef::from(from)).read(buffer)?);
        if (1..buffer.len()).contains(&read) { Err(ErrorKind::WouldBlock.into()) } else { Ok(read) }
    }))?;
    Ok(length)
}

/// Passes a large transfer through a pipe, which the kernel does without copying. Returns when it pauses or ends.
#[cfg(target_os = "linux")]
async fn splice_burst(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
    const PIPE_SIZE: usize = 1 << 20;
    const PAUSE: std::time::Duration = std::time::Duration::from_millis(20);
    const FLAGS: SpliceFFlags = SpliceFFlags::SPLICE_F_NONBLOCK;

    // Without a pipe, or with a small one, it is only slower.
    let Ok((outlet, inlet)) = nix::unistd::pipe2(OFlag::O_CLOEXEC) else { return Ok(()) };
    let _ = fcntl(&inlet, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE as i32));
    loop {
        let fill =
            from.async_io(Interest::READABLE, || Ok(splice(from, None, &inlet, None, PIPE_SIZE, FLAGS)?));
        let Ok(filled) = tokio::time::timeout(PAUSE, fill).await else { return Ok(()) };
        let mut unsent = filled?;
        if unsent == 0 {
            return Ok(());
        }
        while unsent > 0 {
            let length = unsent;
            unsent -= to
                .async_io(Interest::WRITABLE, || Ok(splice(&outlet, None, to, None, length, FLAGS)?))
                .await?;
        }
        // Heartbeats share this thread.
        tokio::task::consume_budget().await;
    }
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    async fn pair() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (near, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn messages_of_any_size_arrive_whole_and_in_order() {
        let ((mut sender, from), (mut to, mut receiver)) = (pair().await, pair().await);
        let mut random = fastrand::Rng::with_seed(1);
        let relay = async {
            copy(&from, &to).await.unwrap();
            to.shutdown().await.unwrap();
        };
        let exchange = async {
            for size in [1, CHUNK - 1, CHUNK, CHUNK + 1, 1, 20 << 20, 1, 3 * CHUNK] {
                let (mut sent, mut received) = (vec![0; size], vec![0; size]);
                random.fill(&mut sent);
                tokio::try_join!(sender.write_all(&sent), receiver.read_exact(&mut received)).unwrap();
                assert!(sent == received, "{size} bytes were changed");
            }
            drop(sender);
            assert_eq!(receiver.read(&mut [0]).await.unwrap(), 0);
        };
        tokio::join!(relay, exchange);
    }
}
