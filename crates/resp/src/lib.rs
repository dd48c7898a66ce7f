//! The Redis wire protocol, RESP2 and RESP3, independent of command semantics.
//!
//! A server parses requests with [`RequestParser`] and encodes replies with [`Reply`]. A client
//! encodes requests with [`write_request`] and decodes replies one [`Token`] at a time. [`Info`]
//! parses the text of an `INFO` reply.

mod info;
mod inline;
mod number;
mod reply;
mod request;
mod shared_slices;
mod token;
mod variants;

pub use info::Info;
pub use inline::split_arguments;
pub use number::{DoubleText, parse_integer};
pub use reply::{Protocol, Reply};
pub use request::{
    MAX_ARGUMENTS, MAX_LINE_BYTES, Parsed, ProtocolError, RequestParser,
    validate_unauthenticated_request, write_request,
};
pub use shared_slices::SharedBytes;
pub use token::{MalformedReply, Token, reply_len};
