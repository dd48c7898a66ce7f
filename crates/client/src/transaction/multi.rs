//! `MULTI` and `EXEC` on a dedicated connection: for `WATCH`, and where `TX.EXEC` is unavailable.

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Cmd, ErrorKind, Pipeline, RedisError, ServerErrorKind, Value};

use super::iter_arguments;
use crate::backoff::retry_transient;
use crate::pool::{ConnectionPool, query};
use crate::timeout::{REQUEST_TIMEOUT, with_timeout};
use crate::{Error, Result};

/// Runs `commands` as an atomic transaction, which is never resent. Returns the array of replies.
pub async fn commit_in_multi(pool: &ConnectionPool, commands: &Pipeline) -> Result<Value> {
    let _permit = pool.acquire_transaction_permit().await?;
    let attempt = || async {
        let dedicated = pool.take_dedicated(begin_multi).await?;
        let result = finish_atomic_multi(dedicated.connection.clone(), commands).await;
        if !result.as_ref().is_err_and(Error::requires_reconnect) {
            pool.return_dedicated(dedicated);
        }
        result?.ok_or(Error::Contended(1))
    };
    retry_transient(REQUEST_TIMEOUT, attempt).await
}

/// `MULTI` is not pipelined with the commands: if it were rejected, for example by an ACL rule,
/// they would run one by one, unguarded.
pub async fn begin_multi(connection: MultiplexedConnection) -> Result<()> {
    query(connection, &redis::cmd("MULTI")).await
}

/// Like [`finish_multi`], but the transaction is atomic, and a lost reply is an unknown outcome.
pub async fn finish_atomic_multi(
    connection: MultiplexedConnection,
    commands: &Pipeline,
) -> Result<Option<Value>> {
    // `LOCK.GUARD` makes a transaction atomic, and its user may be denied `TX.ATOMIC`.
    let is_guard = |command| iter_arguments(command).next() == Some(b"LOCK.GUARD");
    let atomic = (!commands.cmd_iter().any(is_guard)).then(|| redis::cmd("TX.ATOMIC"));
    let result = finish_multi(connection, commands.cmd_iter().cloned().chain(atomic)).await;
    Ok(result.map_err(Error::into_outcome_unknown)?.map(|mut replies| {
        replies.truncate(commands.len());
        Value::Array(replies)
    }))
}

/// Sends `commands` and `EXEC` after [`begin_multi`]. Returns `None` if a watched key has changed.
pub async fn finish_multi(
    mut connection: MultiplexedConnection,
    commands: impl IntoIterator<Item = Cmd>,
) -> Result<Option<Vec<Value>>> {
    let mut requests = redis::pipe();
    commands.into_iter().for_each(|command| _ = requests.add_command(command));
    requests.cmd("EXEC");
    let replies = connection.req_packed_commands(&requests, 0, requests.len());
    let mut replies = with_timeout(REQUEST_TIMEOUT, replies).await?;
    match replies.pop() {
        Some(Value::ServerError(error)) => {
            Err(find_queueing_error(&replies).unwrap_or_else(|| error.into()).into())
        }
        Some(Value::Array(replies)) => Ok(Some(replies)),
        Some(Value::Nil) => Ok(None),
        _ => Err(Error::Redis((ErrorKind::UnexpectedReturnType, "invalid reply to EXEC").into())),
    }
}

/// Describes the first command that the server rejected instead of queueing it.
fn find_queueing_error(replies: &[Value]) -> Option<RedisError> {
    replies.iter().zip(1..).find_map(|(reply, number)| {
        let Value::ServerError(cause) = reply else { return None };
        let detail = format!("command {number} was rejected: {cause}");
        Some((ErrorKind::Server(ServerErrorKind::ExecAbort), "Transaction aborted", detail).into())
    })
}
