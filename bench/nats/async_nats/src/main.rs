//! The workloads of ../shunt.cpp on async-nats alone, under Tokio's default runtime.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_nats::{Client, HeaderMap};
use bytes::Bytes;
use futures_util::StreamExt;

const WINDOW: u64 = 30_000;

/// What Shunt would send, or nothing.
fn headers(has_header: bool) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if has_header {
        headers.insert(async_nats::HeaderName::from_static("Shunt"), "v=1; type=bench.Block");
    }
    headers
}

async fn stream(sender: Client, receiver: Client, count: u64, has_header: bool) -> Duration {
    let (mut subscriber, received) = (subscribe(&receiver).await, Arc::new(AtomicU64::new(0)));
    let counted = received.clone();
    let reader = tokio::spawn(async move {
        for number in 1..=count {
            assert_eq!(subscriber.next().await.unwrap().payload.len(), 64);
            counted.store(number, Relaxed);
        }
    });
    let start = Instant::now();
    for number in 0..count {
        while number % 256 == 0 && number - received.load(Relaxed) > WINDOW {
            std::thread::sleep(Duration::from_micros(200));
        }
        let payload = Bytes::from_static(&[0; 64]);
        match has_header {
            true => sender.publish_with_headers("bench", headers(true), payload).await.unwrap(),
            false => sender.publish("bench", payload).await.unwrap(),
        }
    }
    reader.await.unwrap();
    start.elapsed()
}

async fn request(asker: Client, responder: Client, count: u64, has_header: bool) -> Duration {
    let mut subscriber = subscribe(&responder).await;
    tokio::spawn(async move {
        while let Some(request) = subscriber.next().await {
            responder.publish_with_headers(request.reply.unwrap(), headers(has_header), request.payload).await.unwrap();
        }
    });
    let start = Instant::now();
    for _ in 0..count {
        let reply = asker.request_with_headers("bench", headers(has_header), Bytes::from_static(&[0; 64])).await;
        assert_eq!(reply.unwrap().payload.len(), 64);
    }
    start.elapsed()
}

async fn subscribe(client: &Client) -> async_nats::Subscriber {
    let subscriber = client.subscribe("bench").await.unwrap();
    // The server's answer shows that it has the subscription.
    client.request("nobody", Bytes::new()).await.unwrap_err();
    subscriber
}

fn main() {
    let [url, workload, count] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        panic!("usage: peer_async_nats URL WORKLOAD COUNT")
    };
    let (count, has_header) = (count.parse().unwrap(), !workload.ends_with("_bare"));
    let time = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (first, second) = (async_nats::connect(url).await.unwrap(), async_nats::connect(url).await.unwrap());
        match workload.starts_with("stream") {
            true => stream(first, second, count, has_header).await,
            false => request(first, second, count, has_header).await,
        }
    });
    println!("{}", time.as_nanos() / u128::from(count));
}
