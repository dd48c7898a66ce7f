use std::time::Duration;

use latchdb_client::{Client, Lock, Result, redis};

/// Issues the next invoice number. Concurrent callers never get the same number.
pub async fn next_invoice(url: &str) -> Result<u64> {
    let client = Client::connect(url).await?;
    let lock =
        Lock::new("invoices").wait(Duration::from_secs(10)).max_hold(Duration::from_secs(60));
    let guard = client.lock(lock).await?;

    let mut connection = client.connection().await?;
    let read = redis::cmd("GET").arg("last-invoice").clone();
    let last: Option<u64> = tokio::select! {
        last = read.query_async(&mut connection) => last?,
        // Completes before the lease can expire, so the work stops in time.
        loss = guard.lost() => return Err(loss.into()),
    };

    // The server rejects this write if the lock is no longer held.
    let next = last.unwrap_or(0) + 1;
    guard.commit::<()>(redis::pipe().set("last-invoice", next)).await?;
    guard.release().await?;
    Ok(next)
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or("redis://127.0.0.1:6379".into());
    println!("invoice {}", next_invoice(&url).await?);
    Ok(())
}
