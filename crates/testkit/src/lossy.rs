//! A plain HTTP proxy that delivers every request and loses chosen replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Bytes;
use axum::http::{Method, Request};
use parking_lot::Mutex;

use crate::http::{self, Listener};

type Rule = Box<dyn FnMut(&Request<Bytes>) -> bool + Send>;

pub struct LossyHttp {
    url: String,
    rule: Arc<Mutex<Rule>>,
    dropped: Arc<AtomicUsize>,
    _listener: Listener,
}

impl LossyHttp {
    /// Loses nothing until told to.
    pub async fn start(upstream: &str) -> Self {
        let rule: Arc<Mutex<Rule>> = Arc::new(Mutex::new(Box::new(|_| false)));
        let dropped = Arc::new(AtomicUsize::new(0));
        let (upstream, client) = (upstream.trim_end_matches('/').to_owned(), http::client());
        let (choose, counter) = (rule.clone(), dropped.clone());
        let listener = Listener::http(move |request| {
            let lose = choose.lock()(&request);
            let (url, client, counter) = (format!("{upstream}{}", request.uri()), client.clone(), counter.clone());
            async move {
                let response = http::forward(&client, &url, request).await?;
                counter.fetch_add(lose.into(), Ordering::SeqCst);
                (!lose).then_some(response)
            }
        })
        .await;
        Self { url: format!("http://{}", listener.address), rule, dropped, _listener: listener }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// From now on, closes the connection in place of the reply to each request that `rule` picks.
    pub fn drop_replies(&self, rule: impl FnMut(&Request<Bytes>) -> bool + Send + 'static) {
        *self.rule.lock() = Box::new(rule);
    }

    /// Loses the replies to the next `count` POST requests.
    pub fn drop_next_posts(&self, count: usize) {
        let mut left = 0..count;
        self.drop_replies(move |request| request.method() == Method::POST && left.next().is_some());
    }

    /// How many replies have been lost.
    pub fn dropped(&self) -> usize {
        self.dropped.load(Ordering::SeqCst)
    }
}
