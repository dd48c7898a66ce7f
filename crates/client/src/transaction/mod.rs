//! Atomic transactions.

mod exec;
mod id;
mod multi;
mod optimistic;

use redis::aio::ConnectionLike;
use redis::{Arg, Cmd, FromRedisValue, Pipeline, RedisFuture, Value};

use crate::pool::query_raw;
use crate::{Client, Result};
use exec::{IdempotentTransaction, build_exec_command, is_rejection};
pub use optimistic::OptimisticTransaction;

impl Client {
    /// Runs the commands as one atomic transaction: if any fails, nothing changes. It has a
    /// generated id, so it is resent after a lost reply and commits at most once. If no node
    /// answers for several seconds, see [`Error::is_outcome_unknown`](crate::Error::is_outcome_unknown).
    pub async fn commit<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        let replies = match IdempotentTransaction::new(&self.pool, commands).commit().await {
            Err(error) if is_rejection(&error) => Box::pin(self.commit_without_id(commands)).await,
            result => result,
        };
        decode_replies(commands, replies?).await
    }

    /// Sends the transaction at most once. `MULTI` serves a leader that lacks `TX.EXEC` and a user
    /// who may not run it, and its error names the position of an invalid command.
    async fn commit_without_id(&self, commands: &Pipeline) -> Result<Value> {
        let command = build_exec_command(commands, None);
        match self.pool.run_at_most_once(|shared| query_raw(shared, &command)).await {
            Err(error) if is_rejection(&error) => {
                multi::commit_in_multi(&self.pool, commands).await
            }
            result => result,
        }
    }
}

fn iter_arguments(command: &Cmd) -> impl Iterator<Item = &[u8]> {
    command.args_iter().map(|argument| match argument {
        Arg::Simple(bytes) => bytes,
        // The cursor of a `SCAN` that has not started.
        _ => b"0",
    })
}

/// Converts the array of `replies` as a query of `commands` does, which omits the ignored ones.
async fn decode_replies<T: FromRedisValue>(commands: &Pipeline, replies: Value) -> Result<T> {
    Ok(commands.query_async(&mut ReceivedReplies(replies)).await?)
}

/// Answers a pipeline without sending it. `Pipeline` offers no other access to its conversion.
struct ReceivedReplies(Value);

impl ConnectionLike for ReceivedReplies {
    fn req_packed_command<'a>(&'a mut self, _: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async { Ok(std::mem::replace(&mut self.0, Value::Nil)) })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        _offset: usize,
        _count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        let replies = match std::mem::replace(&mut self.0, Value::Nil) {
            Value::Array(replies) if !commands.is_transaction() => replies,
            exec_reply => vec![exec_reply],
        };
        Box::pin(async { Ok(replies) })
    }

    fn get_db(&self) -> i64 {
        0
    }
}
