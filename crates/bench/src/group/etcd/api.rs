//! The subset of etcd's gRPC API that locks need. The tags are those of its `rpc.proto`.

use std::io;
use std::net::Ipv4Addr;

use bytes::{BufMut, Bytes};
use h2::client::SendRequest;
use prost::Message;
use tokio::net::TcpStream;

use crate::error::{Error, Result};

/// The gRPC message prefix: a compression flag and a length.
const PREFIX_BYTES: usize = 5;
const TARGET_CREATION: i32 = 1;
const TARGET_VALUE: i32 = 3;

pub struct Connection(SendRequest<Bytes>);

impl Connection {
    pub async fn open(port: u16) -> Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = h2::client::handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// `None` while the member has no leader.
    pub async fn is_leader(&mut self) -> Result<Option<bool>> {
        let status: Status = self.call("http://etcd/etcdserverpb.Maintenance/Status", &()).await?;
        let member = status.header.unwrap_or_default().member_id;
        Ok((status.leader != 0).then_some(status.leader == member))
    }

    pub async fn grant_lease(&mut self, seconds: i64) -> Result<i64> {
        let request = LeaseRequest { seconds };
        let lease: Lease = self.call("http://etcd/etcdserverpb.Lease/LeaseGrant", &request).await?;
        Ok(lease.id)
    }

    /// Creates `key` if it does not exist.
    pub async fn acquire(&mut self, key: Bytes, owner: Bytes, lease: i64) -> Result<()> {
        let compare =
            Compare { target: TARGET_CREATION, key: key.clone(), created: Some(0), value: None };
        self.commit(
            compare,
            Operation { put: Some(Put { key, value: owner, lease }), delete: None },
        )
        .await
    }

    /// Deletes `key` if its value is `owner`.
    pub async fn release(&mut self, key: Bytes, owner: Bytes) -> Result<()> {
        let compare =
            Compare { target: TARGET_VALUE, key: key.clone(), created: None, value: Some(owner) };
        self.commit(compare, Operation { put: None, delete: Some(Delete { key }) }).await
    }

    async fn commit(&mut self, compare: Compare, operation: Operation) -> Result<()> {
        let transaction = Transaction { compare: Some(compare), success: Some(operation) };
        let response: TransactionResponse =
            self.call("http://etcd/etcdserverpb.KV/Txn", &transaction).await?;
        let comparison_error =
            || Error::UnexpectedReply(format!("etcd's comparison failed in {transaction:?}"));
        response.has_succeeded.then_some(()).ok_or_else(comparison_error)
    }

    async fn call<R: Message + Default>(
        &mut self,
        method: &'static str,
        request: &impl Message,
    ) -> Result<R> {
        let mut body = Vec::with_capacity(PREFIX_BYTES + request.encoded_len());
        body.put_u8(0);
        body.put_u32(request.encoded_len() as u32);
        request.encode(&mut body).map_err(io::Error::other)?;
        let head = http::Request::post(http::Uri::from_static(method))
            .header(http::header::CONTENT_TYPE, http::HeaderValue::from_static("application/grpc"))
            .body(())
            .map_err(io::Error::other)?;
        let (head, reply) = self.exchange(head, body.into()).await.map_err(io::Error::other)?;
        // A failed call has no body; its status is in the headers.
        let call_error = || Error::UnexpectedReply(format!("{method} => {:?}", head.headers));
        Ok(R::decode(reply.get(PREFIX_BYTES..).ok_or_else(call_error)?)
            .map_err(io::Error::other)?)
    }

    async fn exchange(
        &mut self,
        head: http::Request<()>,
        body: Bytes,
    ) -> std::result::Result<(http::response::Parts, Vec<u8>), h2::Error> {
        std::future::poll_fn(|context| self.0.poll_ready(context)).await?;
        let (response, mut stream) = self.0.send_request(head, false)?;
        stream.send_data(body, true)?;
        let ((head, mut body), mut reply) = (response.await?.into_parts(), Vec::new());
        while let Some(data) = body.data().await.transpose()? {
            body.flow_control().release_capacity(data.len())?;
            reply.extend_from_slice(&data);
        }
        body.trailers().await?;
        Ok((head, reply))
    }
}

#[derive(Message)]
struct Status {
    #[prost(message, optional, tag = "1")]
    header: Option<Header>,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = "2")]
    member_id: u64,
}

#[derive(Message)]
struct LeaseRequest {
    #[prost(int64, tag = "1")]
    seconds: i64,
}

#[derive(Message)]
struct Lease {
    #[prost(int64, tag = "2")]
    id: i64,
}

#[derive(Message)]
struct Transaction {
    #[prost(message, optional, tag = "1")]
    compare: Option<Compare>,
    #[prost(message, optional, tag = "2")]
    success: Option<Operation>,
}

/// True if the key's `target` equals the field that is set.
#[derive(Message)]
struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(bytes = "bytes", tag = "3")]
    key: Bytes,
    #[prost(int64, optional, tag = "5")]
    created: Option<i64>,
    #[prost(bytes = "bytes", optional, tag = "7")]
    value: Option<Bytes>,
}

#[derive(Message)]
struct Operation {
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    delete: Option<Delete>,
}

#[derive(Message)]
struct Put {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
    #[prost(int64, tag = "3")]
    lease: i64,
}

#[derive(Message)]
struct Delete {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
}

#[derive(Message)]
struct TransactionResponse {
    #[prost(bool, tag = "2")]
    has_succeeded: bool,
}
