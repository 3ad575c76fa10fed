//! Callers time a request out by dropping it, which is the only sign that a connection has fallen silent.

use std::time::Duration;

use tokio::time::Instant;

/// A caller that gives up sooner than this has only changed its mind.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(100);

/// Awaits `request`, and calls `on_timeout` if this future is dropped after waiting in vain.
pub async fn detect_timeout<T>(request: impl Future<Output = T>, on_timeout: impl FnOnce()) -> T {
    let mut waiting = Waiting { since: Instant::now(), on_timeout: Some(on_timeout) };
    let answer = request.await;
    waiting.on_timeout = None;
    answer
}

struct Waiting<F: FnOnce()> {
    since: Instant,
    on_timeout: Option<F>,
}

impl<F: FnOnce()> Drop for Waiting<F> {
    fn drop(&mut self) {
        if let Some(on_timeout) = self.on_timeout.take().filter(|_| self.since.elapsed() >= SHORTEST_TIMEOUT)
        {
            on_timeout();
        }
    }
}
