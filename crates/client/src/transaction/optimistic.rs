//! Optimistic transactions with retries.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, Pipeline, ToRedisArgs, Value};

use super::decode_replies;
use super::exec::{IdempotentTransaction, is_rejection};
use super::multi::{begin_multi, finish_atomic_multi, finish_multi};
use crate::backoff::{Backoff, retry_transient};
use crate::nodes::{NodeConnection, ping};
use crate::pool::{extract_reply_error, query};
use crate::timeout::{REQUEST_TIMEOUT, with_timeout};
use crate::{Client, Error, Result};

const MAX_ATTEMPTS: u32 = 100;

impl Client {
    /// Watches `keys`, calls `prepare` to read them and choose the commands, and runs those as an
    /// atomic transaction. If a key changed meanwhile, it retries with exponential backoff, up to
    /// 100 times. It also retries if the connection is lost and the commands did not commit.
    ///
    /// ```no_run
    /// # use latchdb_client::redis::{self, AsyncCommands};
    /// # async fn double(client: latchdb_client::Client) -> latchdb_client::Result<()> {
    /// client
    ///     .watch("price", |mut connection| async move {
    ///         let price: u64 = connection.get("price").await?;
    ///         Ok(redis::pipe().set("price", price * 2).clone())
    ///     })
    ///     .await
    /// # }
    /// ```
    pub async fn watch<T, F>(
        &self,
        keys: impl ToRedisArgs,
        mut prepare: impl FnMut(MultiplexedConnection) -> F,
    ) -> Result<T>
    where
        T: FromRedisValue,
        F: Future<Output = Result<Pipeline>>,
    {
        let mut transaction = OptimisticTransaction::start(self, keys).await?;
        loop {
            let NodeConnection { node, connection } = transaction.node_connection.clone();
            let commands = self.pool.await_unless_failover(node, prepare(connection)).await;
            if let Some(replies) = transaction.commit(commands).await? {
                return Ok(replies);
            }
        }
    }
}

enum Attempt {
    /// With the array of replies.
    Committed(Value),
    /// It has not committed and never will, for a cause that another attempt may avoid.
    Retryable(Error),
}

/// The retry state of one optimistic transaction.
pub struct OptimisticTransaction<'a> {
    client: &'a Client,
    /// The connection that watches the keys.
    pub node_connection: NodeConnection,
    watch: Cmd,
    /// False once the server has rejected `TX.EXEC` with an id.
    uses_id: bool,
    failure_count: u32,
    backoff: Backoff,
}

impl<'a> OptimisticTransaction<'a> {
    pub async fn start(client: &'a Client, keys: impl ToRedisArgs) -> Result<Self> {
        let mut watch = redis::cmd("WATCH");
        watch.arg(keys);
        let node_connection = connect_and_watch(client, &watch).await?;
        let backoff = Backoff::new(Duration::from_millis(100));
        Ok(Self { client, node_connection, watch, uses_id: true, failure_count: 0, backoff })
    }

    /// Returns `None`, ready for the next attempt, if a watched key changed or the connection was
    /// lost without a commit.
    pub async fn commit<T: FromRedisValue>(
        &mut self,
        commands: Result<Pipeline>,
    ) -> Result<Option<T>> {
        let last_error = match commands {
            Ok(commands) => match self.send_commands(&commands).await? {
                Attempt::Committed(replies) => {
                    return decode_replies(&commands, replies).await.map(Some);
                }
                Attempt::Retryable(error) => error,
            },
            // The error may come from another connection, which the caller opened.
            Err(error) if error.requires_reconnect() && self.is_disconnected().await => error,
            Err(error) => return Err(error),
        };
        self.failure_count += 1;
        if self.failure_count == MAX_ATTEMPTS {
            return Err(last_error);
        }
        self.backoff.sleep().await;
        if last_error.requires_reconnect()
            || send_watch(self.client, &self.node_connection, &self.watch).await.is_err()
        {
            self.node_connection = connect_and_watch(self.client, &self.watch).await?;
        }
        Ok(None)
    }

    async fn send_commands(&mut self, commands: &Pipeline) -> Result<Attempt> {
        let (pool, NodeConnection { node, connection }) =
            (&self.client.pool, self.node_connection.clone());
        let begin = with_timeout(REQUEST_TIMEOUT, begin_multi(connection.clone()));
        match pool.await_unless_failover(node, begin).await {
            Ok(()) if self.uses_id => self.finish_with_id(commands).await,
            Ok(()) => Ok(self.conclude_exec(finish_atomic_multi(connection, commands).await?)),
            Err(error) if error.requires_reconnect() => Ok(Attempt::Retryable(error)),
            Err(error) => Err(error),
        }
    }

    /// Sends `TX.EXEC` inside `MULTI`, so that `WATCH` guards it. It is never resent to run, since
    /// no other connection watches the keys.
    async fn finish_with_id(&mut self, commands: &Pipeline) -> Result<Attempt> {
        let (pool, NodeConnection { node, connection }) =
            (&self.client.pool, self.node_connection.clone());
        let transaction = IdempotentTransaction::new(pool, commands);
        let replies = finish_multi(connection, [transaction.build_first_copy()]);
        let rejection = match pool.await_unless_failover(node, replies).await {
            Ok(replies) => {
                let reply = replies.and_then(|mut replies| replies.pop());
                match reply.map(extract_reply_error).transpose() {
                    Ok(replies) => return Ok(self.conclude_exec(replies)),
                    Err(error) => error,
                }
            }
            Err(error @ Error::Unreachable(_)) => {
                let replies = Box::pin(transaction.resolve_outcome()).await?;
                return Ok(replies.map_or(Attempt::Retryable(error), Attempt::Committed));
            }
            // `multi-atomic` reports a rejected `TX.EXEC` as a rollback of the `MULTI` around it.
            Err(error) if error.code() == Some("EXECABORT") => {
                self.uses_id = false;
                return Ok(Attempt::Retryable(error));
            }
            Err(error) => return Err(error),
        };
        self.uses_id = false;
        if is_rejection(&rejection) { Ok(Attempt::Retryable(rejection)) } else { Err(rejection) }
    }

    /// After a commit, returns the connection to the pool.
    fn conclude_exec(&self, replies: Option<Value>) -> Attempt {
        let Some(replies) = replies else {
            return Attempt::Retryable(Error::Contended(MAX_ATTEMPTS));
        };
        self.client.pool.return_dedicated(self.node_connection.clone());
        Attempt::Committed(replies)
    }

    async fn is_disconnected(&self) -> bool {
        let reply = with_timeout(REQUEST_TIMEOUT, ping(self.node_connection.connection.clone()));
        self.client.pool.await_unless_failover(self.node_connection.node, reply).await.is_err()
    }
}

async fn connect_and_watch(client: &Client, watch: &Cmd) -> Result<NodeConnection> {
    let attempt = || client.pool.take_dedicated(|connection| query(connection, watch));
    retry_transient(REQUEST_TIMEOUT, attempt).await
}

async fn send_watch(client: &Client, node_connection: &NodeConnection, watch: &Cmd) -> Result<()> {
    let reply = with_timeout(REQUEST_TIMEOUT, query(node_connection.connection.clone(), watch));
    client.pool.await_unless_failover(node_connection.node, reply).await
}
