//! A request-response connection between two nodes. A message is a length and a postcard encoding.
//!
//! A receiver ignores the bytes after the message that it expects. A later version may therefore
//! append an extension to a message.
//!
//! A large request can take any time on a slow link, and its sender cannot see through the network's
//! buffers whether it is still arriving. The receiver therefore reports progress, and a call times
//! out only after a period of silence.

use std::io::{self, ErrorKind};
use std::time::Duration;

use futures_util::future::try_join;
use latchdb_allocator::UncountedBytes;
use latchdb_net::AsyncStream;
use latchdb_version::{NewerVersionError, Version};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{self, Instant};

use crate::log_store::format::is_unknown_variant;

const LENGTH_BYTES: usize = size_of::<u32>();
const MAX_UNAUTHENTICATED_BYTES: usize = 4 << 10;
/// Well above the largest AppendEntries request, whose size the log store's reads limit.
const MAX_AUTHENTICATED_BYTES: usize = 16 << 20;

/// Sent in place of a length, to report that more of a message has arrived. Since version 2.
const PROGRESS_MARKER: [u8; LENGTH_BYTES] = [0xFF; LENGTH_BYTES];
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

pub struct Connection {
    pub stream: AsyncStream,
    output: Vec<u8>,
    input: Vec<u8>,
    uncounted: UncountedBytes,
    max_message_bytes: usize,
    version: Version,
}

impl Connection {
    /// Accepts only small messages until [`Self::into_authenticated`] is called.
    pub fn new(stream: AsyncStream) -> Self {
        Self {
            stream,
            output: Vec::new(),
            input: Vec::new(),
            uncounted: UncountedBytes::default(),
            max_message_bytes: MAX_UNAUTHENTICATED_BYTES,
            version: Version::OLDEST,
        }
    }

    pub fn into_authenticated(self, version: Version) -> Self {
        Self { max_message_bytes: MAX_AUTHENTICATED_BYTES, version, ..self }
    }

    /// The version that the handshake negotiated. Nothing that a later one introduced may be sent.
    pub fn version(&self) -> Version {
        self.version
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.encode_output(message)?;
        self.stream.write_all(&self.output).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(decode(self.receive_bytes().await?)?.0)
    }

    /// Receives a message and the extension that follows it, if the peer sent one.
    pub async fn receive_extended<T: DeserializeOwned, E: DeserializeOwned>(
        &mut self,
    ) -> io::Result<(T, Option<E>)> {
        decode_extended(self.receive_bytes().await?)
    }

    /// Sends `message` and returns the response. Fails once the peer has been silent for `timeout`.
    /// After an error the connection is unusable.
    pub async fn call<T: DeserializeOwned>(
        &mut self,
        message: &impl Serialize,
        timeout: Duration,
    ) -> io::Result<T> {
        Ok(decode(self.exchange_bytes(message, timeout).await?)?.0)
    }

    /// As [`Self::call`], and also returns the extension of the response.
    pub async fn call_extended<T: DeserializeOwned, E: DeserializeOwned>(
        &mut self,
        message: &impl Serialize,
        timeout: Duration,
    ) -> io::Result<(T, Option<E>)> {
        decode_extended(self.exchange_bytes(message, timeout).await?)
    }

    fn encode_output(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut buffer = std::mem::take(&mut self.output);
        buffer.clear();
        buffer.extend([0; LENGTH_BYTES]);
        self.output = postcard::to_extend(message, buffer).map_err(io::Error::other)?;
        let length = (self.output.len() - LENGTH_BYTES) as u32;
        self.output[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
        self.record_memory();
        Ok(())
    }

    /// Exempts from `maxmemory` the buffers, and the decoded form of the messages in them.
    fn record_memory(&mut self) {
        let sizes = [&self.input, &self.output].map(|buffer| buffer.capacity() + buffer.len());
        self.uncounted.set(sizes.iter().sum());
    }

    /// Reads the next message, and reports progress while it is incomplete.
    async fn receive_bytes(&mut self) -> io::Result<&[u8]> {
        let Self { stream, input, max_message_bytes, version, .. } = self;
        let mut reported_at = None;
        input.clear();
        while !read_more(stream, input, *max_message_bytes).await? {
            let now = Instant::now();
            if *version >= Version::V2 && now >= *reported_at.get_or_insert(now) + PROGRESS_INTERVAL
            {
                stream.write_all(&PROGRESS_MARKER).await?;
                reported_at = Some(now);
            }
        }
        Ok(&input[LENGTH_BYTES..])
    }

    async fn exchange_bytes(
        &mut self,
        message: &impl Serialize,
        timeout: Duration,
    ) -> io::Result<&[u8]> {
        self.encode_output(message)?;
        let Self { stream, output, input, max_message_bytes, .. } = self;
        input.clear();
        let receive = async {
            while !time::timeout(timeout, read_more(stream, input, *max_message_bytes)).await?? {}
            Ok(())
        };
        try_join(stream.write_all(output), receive).await?;
        Ok(&input[LENGTH_BYTES..])
    }
}

/// Reads once into `input`, and discards progress markers. Returns whether a message is complete.
async fn read_more(
    stream: &AsyncStream,
    input: &mut Vec<u8>,
    max_bytes: usize,
) -> io::Result<bool> {
    let missing_bytes = count_missing_bytes(input, max_bytes)?;
    if stream.read_into(input, missing_bytes).await? == 0 {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "the peer closed the connection"));
    }
    let markers = input.chunks(LENGTH_BYTES).take_while(|prefix| *prefix == PROGRESS_MARKER);
    input.drain(..markers.count() * LENGTH_BYTES);
    Ok(count_missing_bytes(input, max_bytes)? == 0)
}

/// Returns an estimate while the message's length is unknown.
fn count_missing_bytes(input: &[u8], max_bytes: usize) -> io::Result<usize> {
    match input.first_chunk().map(|prefix| u32::from_le_bytes(*prefix) as usize) {
        None => Ok(MAX_UNAUTHENTICATED_BYTES),
        Some(length) if length > max_bytes => Err(make_invalid_message_error()),
        Some(length) => Ok((LENGTH_BYTES + length).saturating_sub(input.len())),
    }
}

fn decode_extended<T: DeserializeOwned, E: DeserializeOwned>(
    bytes: &[u8],
) -> io::Result<(T, Option<E>)> {
    let (message, rest) = decode(bytes)?;
    let extension = (!rest.is_empty()).then(|| decode(rest)).transpose()?;
    Ok((message, extension.map(|(extension, _)| extension)))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<(T, &[u8])> {
    postcard::take_from_bytes(bytes).map_err(|cause| match is_unknown_variant(&cause) {
        true => {
            io::Error::new(ErrorKind::Unsupported, NewerVersionError::new("the peer's message"))
        }
        false => make_invalid_message_error(),
    })
}

fn make_invalid_message_error() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the peer sent an invalid message")
}
