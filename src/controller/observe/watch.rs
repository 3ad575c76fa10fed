//! Keeps one kind of object in the cache up to date.
//!
//! kube's watcher hides the version of its list, which the cache needs, and takes longer than we can afford
//! to notice silence and to come back after an outage.
//!
//! A watch that breaks is followed by a list. The API server may have come back with a restored etcd, and a watch
//! from a version that it has not reached yet reports neither changes nor an error.
//!
//! TCP keepalive finds a dead connection in seconds, at no cost in requests. Behind a proxy a dead watch can look
//! alive, so it is also opened anew when the server's bookmarks stop, and whenever there is a reason for doubt.

use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use futures::TryStreamExt;
use futures::future::join;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{info, warn};

use super::cache::{Cache, Entry, Scope};
use super::filing::Cached;
use crate::clock;
use crate::lease::Backoff;

const PAGE_SIZE: u32 = 250;
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// Just below the longest that kube allows.
const WATCH_SECONDS: u32 = 290;
/// After a watch's first event, the API server sends a bookmark each minute. Until then it may send none.
const LONGEST_SILENCE: Duration = Duration::from_secs(75);
/// However much it is doubted, a watch lasts this long. The server gets as long to begin one.
const SHORTEST_WATCH: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

/// Lists and watches for as long as it is polled.
pub async fn follow<S: Cached>(client: Client, cache: &Cache, scope: Scope) {
    let feed = Feed::<S> { api: S::api(client, scope.as_deref()), cache, scope };
    let (kind, namespace) = (S::Object::plural(&()), feed.scope.as_deref());
    let (mut version, mut backoff, mut failing) = (None, Backoff::new(FIRST_RETRY), false);
    loop {
        let started = Instant::now();
        let outcome = match &mut version {
            Some(version) => feed.watch(version).await,
            None => feed.list().await.map(|listed| {
                version = Some(listed);
                Continue::Watching
            }),
        };
        match outcome {
            Ok(next) => {
                if matches!(next, Continue::Resuming) && std::mem::take(&mut failing) {
                    info!(%kind, namespace, "watching again");
                }
                match next {
                    Continue::Watching => continue,
                    Continue::Resuming => backoff.reset(),
                    Continue::Listing => version = None,
                }
            }
            Err(error) => {
                if !matches!(error.downcast_ref(), Some(kube::Error::Api(_))) {
                    version = None;
                }
                if !std::mem::replace(&mut failing, true) {
                    warn!(%kind, namespace, error = format!("{error:#}"), "cannot watch; retrying");
                }
            }
        }
        sleep_until(started + backoff.next(SLOWEST_RETRY, clock::random_id())).await;
    }
}

enum Continue {
    Watching,
    /// The watch ended at its time, or was doubted.
    Resuming,
    Listing,
}

struct Feed<'a, S: Cached> {
    api: Api<S::Object>,
    cache: &'a Cache,
    scope: Scope,
}

impl<S: Cached> Feed<'_, S> {
    async fn list(&self) -> anyhow::Result<String> {
        let mut params =
            ListParams { label_selector: S::LABEL.map(Into::into), ..ListParams::default() }.limit(PAGE_SIZE);
        let mut entries = Vec::new();
        loop {
            let page =
                timeout(PAGE_TIMEOUT, self.api.list(&params)).await.context("the list got no answer")??;
            entries.extend(page.items.iter().map(Entry::<S>::of));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                let version = page.metadata.resource_version.context("the list has no version")?;
                self.cache.replace(&self.scope, &version, entries);
                return Ok(version);
            }
        }
    }

    async fn watch(&self, version: &mut String) -> anyhow::Result<Continue> {
        let params = WatchParams { label_selector: S::LABEL.map(Into::into), ..WatchParams::default() };
        let (params, began) = (params.timeout(WATCH_SECONDS), Instant::now());
        let due_at = began + Duration::from_secs(WATCH_SECONDS.into()) * 9 / 10;
        let mut doubted = pin!(join(self.cache.doubted(), sleep_until(began + SHORTEST_WATCH)));
        let events = timeout(SHORTEST_WATCH, self.api.watch(&params, version)).await;
        let mut events = pin!(events.context("the watch got no answer")??);
        let mut patience = Duration::from_secs(WATCH_SECONDS.into()) + SHORTEST_WATCH;
        loop {
            let next = tokio::select! {
                next = timeout(patience, events.try_next()) => next.context("the watch went silent")?,
                _ = &mut doubted => return Ok(Continue::Resuming),
            };
            let event = match next {
                Ok(Some(event)) => event,
                Ok(None) if Instant::now() >= due_at => return Ok(Continue::Resuming),
                Ok(None) => return Ok(Continue::Listing),
                Err(kube::Error::Api(status)) => WatchEvent::Error(status),
                Err(error) => return Err(error.into()),
            };
            patience = LONGEST_SILENCE;
            let (object, present) = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
                WatchEvent::Deleted(object) => (object, false),
                WatchEvent::Bookmark(bookmark) => {
                    *version = bookmark.metadata.resource_version;
                    continue;
                }
                // Our version is too old, or too new.
                WatchEvent::Error(status) if matches!(status.code, 410 | 504) => {
                    return Ok(Continue::Listing);
                }
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            };
            *version = object.resource_version().unwrap_or_default();
            self.cache.deliver(&self.scope, Entry::<S>::of(&object), present);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use bytes::Bytes;
    use futures::{StreamExt, stream};
    use http_body_util::StreamBody;
    use hyper::body::Frame;

    use super::*;
    use crate::controller::observe::ServiceView;

    #[tokio::test(start_paused = true)]
    async fn silence_ends_a_watch_early_only_after_it_has_had_an_event() {
        let bookmark = r#"{"type":"BOOKMARK","object":{"apiVersion":"v1","kind":"Service","metadata":{"resourceVersion":"2"}}}"#;
        for (events, seconds) in [(0, 295), (1, 75)] {
            let server = tower::service_fn(move |_| async move {
                let frame = move |_| Ok::<_, Infallible>(Frame::data(Bytes::from(format!("{bookmark}\n"))));
                let body = stream::iter((0..events).map(frame)).chain(stream::pending());
                Ok::<_, Infallible>(http::Response::new(StreamBody::new(body)))
            });
            let (api, cache) = (Api::all(Client::new(server, "default")), &Cache::default());
            let (feed, began) = (Feed::<ServiceView> { api, cache, scope: None }, Instant::now());
            assert!(feed.watch(&mut "1".into()).await.is_err());
            assert_eq!(began.elapsed().as_secs(), seconds);
        }
    }
}
