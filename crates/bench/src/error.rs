//! Why a target has no measurement in a row.

use std::time::Duration;

use latchdb_testkit::{Exit, Value};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server lacks a command, or the system lacks a metric. This alone does not fail the run.
    #[error("not supported: {0}")]
    Unsupported(String),
    #[error("unexpected reply: {0}")]
    UnexpectedReply(String),
    #[error("timed out waiting for the server to reply")]
    Timeout,
    #[error("timed out after {timeout:?} waiting for {condition}")]
    OperationTimeout { condition: &'static str, timeout: Duration },
    #[error("the server's reply is not RESP")]
    Malformed(#[from] latchdb_resp::MalformedReply),
    #[error(transparent)]
    Start(#[from] Exit),
    #[error(transparent)]
    Lock(#[from] latchdb_client::Error),
    #[error(transparent)]
    Redis(#[from] latchdb_client::redis::RedisError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    pub fn from_unexpected_replies(command: &str, replies: &[Value]) -> Self {
        let is_unsupported = |reply: &&Value| {
            matches!(reply, Value::Error(text)
                if text.starts_with("ERR unknown") || text == "ERR syntax error")
        };
        match replies.iter().find(is_unsupported) {
            Some(reply) => Self::Unsupported(reply.to_string()),
            None => {
                let replies = Value::Array(replies.to_vec()).to_string();
                Self::UnexpectedReply(format!("{command:.300} => {replies:.300}"))
            }
        }
    }
}
