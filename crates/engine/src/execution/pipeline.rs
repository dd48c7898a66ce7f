//! Execution of a connection's pipelined requests: parse ahead, prefetch, then execute in order.

use latchdb_collections::KeyHash;
use latchdb_resp::{Parsed, ProtocolError, RequestParser, validate_unauthenticated_request};

use super::Context;
use super::busy::dispatch_while_busy;
use super::dispatch::dispatch_request;
use super::memory::{Admission, admit_request, charge_memory_growth};
use super::request::Request;
use super::transaction::try_execute_in_place;
use crate::command::{Call, CommandGroup, CommandSpec};

/// The maximum number of requests that are parsed and prefetched before the first of them runs.
const MAX_LOOKAHEAD_REQUESTS: usize = 128;
const MAX_PREFETCHED_KEYS: usize = 256;
/// A connection yields to the others once its measured commands have taken this long.
const TIME_SLICE_US: u64 = 1000;
/// A keyspace with fewer keys than this stays in the CPU cache without prefetching.
const MIN_KEYS_FOR_PREFETCH: usize = 2048;

/// The limit on the buffered requests and replies of an unauthenticated connection.
const MAX_UNAUTHENTICATED_BYTES: usize = 256 << 10;

/// How much of a connection's input the engine has processed.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// The number of bytes processed. The remainder must be passed again, followed by any new
    /// input.
    pub consumed: usize,
    /// Whether the connection yielded with requests still to run. Otherwise it waits for more
    /// input, or to be marked as ready.
    pub has_more: bool,
}

/// Buffers that are reused between calls, so that a request needs no allocation.
#[derive(Default)]
pub struct PipelineBuffers {
    arguments: Vec<&'static [u8]>,
    requests: Vec<Request<'static>>,
    argument_counts: Vec<usize>,
    hashes: Vec<KeyHash>,
    /// A key's hash, and the index in `arguments` of a member to look up in that key.
    members: Vec<(KeyHash, usize)>,
}

/// Reuses an allocation for items with another lifetime. An in-place `collect` does not reallocate.
fn recycle_buffer<From, To>(mut buffer: Vec<From>) -> Vec<To> {
    buffer.clear();
    buffer.shrink_to(MAX_LOOKAHEAD_REQUESTS * 16);
    buffer.into_iter().map(|_| unreachable!("the buffer is empty")).collect()
}

/// Runs the requests at the start of `input`, until it ends or the client blocks or yields.
pub fn process_input(
    cx: &mut Context,
    input: &[u8],
    parser: &mut RequestParser,
    buffers: &mut PipelineBuffers,
) -> Progress {
    let mut rest = input;
    let mut arguments = recycle_buffer(std::mem::take(&mut buffers.arguments));
    let mut should_continue = !cx.session.is_halted();
    while should_continue && !rest.is_empty() {
        arguments.clear();
        let stop_reason = parse_ahead(cx, rest, parser, &mut arguments, buffers);
        let mut requests = std::mem::take(&mut buffers.requests);
        let mut remaining = &arguments[..];
        for (request, &len) in requests.iter_mut().zip(&buffers.argument_counts) {
            request.argv = remaining.split_off(..len).expect("the parser stored these arguments");
        }
        let run_count = run_requests(cx, &requests);
        rest = &rest[requests[..run_count].iter().map(|request| request.bytes).sum()..];
        should_continue = run_count == requests.len() && !must_stop(cx);
        buffers.requests = recycle_buffer(requests);

        match stop_reason {
            _ if !should_continue => parser.reset(),
            None => {}
            Some(Ok(Parsed::Incomplete)) => break,
            Some(Ok(Parsed::Request { len })) => rest = &rest[len..],
            Some(Ok(Parsed::Inline { len, argv })) => {
                let is_consumed = run_inline(cx, &argv, len);
                rest = &rest[if is_consumed { len } else { 0 }..];
                should_continue = is_consumed && !must_stop(cx);
            }
            Some(Err(error)) => {
                cx.reply_error(&format!("ERR Protocol error: {error}").into());
                cx.session.is_closing = true;
                break;
            }
        }
    }
    buffers.arguments = recycle_buffer(arguments);
    if cx.session.identity.is_unauthenticated()
        && rest.len() + cx.reply.len() > MAX_UNAUTHENTICATED_BYTES
    {
        cx.session.is_closing = true;
    }
    let has_more = cx.busy_us >= TIME_SLICE_US && !rest.is_empty();
    Progress { consumed: input.len() - rest.len(), has_more }
}

/// Parses multibulk requests into the buffers, and prefetches their keys. Returns the parser result
/// that stopped it, if any: incomplete input, an empty or inline request, or an error.
#[inline]
fn parse_ahead<'a>(
    cx: &Context,
    mut input: &'a [u8],
    parser: &mut RequestParser,
    arguments: &mut Vec<&'a [u8]>,
    PipelineBuffers { requests, argument_counts, hashes, members, .. }: &mut PipelineBuffers,
) -> Option<Result<Parsed, ProtocolError>> {
    argument_counts.clear();
    hashes.clear();
    members.clear();
    let entries = cx.store.entries(cx.store.selected_db());
    let (mut stop_reason, mut with_contents) = (None, false);
    let is_large = entries.len() >= MIN_KEYS_FOR_PREFETCH;
    let mut max_requests = MAX_LOOKAHEAD_REQUESTS;
    if cx.session.identity.is_unauthenticated() {
        // The size limits of the next request depend on whether this one authenticates.
        max_requests = 1;
        if let Err(error) = validate_unauthenticated_request(input) {
            return Some(Err(error));
        }
    }
    while requests.len() < max_requests && !input.is_empty() {
        let argv_start = arguments.len();
        let len = match parser.parse(input, cx.store.settings.proto_max_bulk_len, arguments) {
            Ok(Parsed::Request { len }) if arguments.len() > argv_start => len,
            other => {
                stop_reason = Some(other);
                break;
            }
        };
        let mut prefetch_keys = |call @ Call { command, argv }: Call| {
            let Some((keys, _)) = command.keys.first() else {
                call.find_transaction_id().inspect(|id| cx.store.transactions().prefetch(id));
                return;
            };
            with_contents |= command.group != CommandGroup::Generic;
            let member = command.member_index.and_then(|index| argv.get(index));
            let member_index = member.and_then(|member| arguments.element_offset(member));
            for index in keys.iter_positions(argv).take(MAX_PREFETCHED_KEYS - hashes.len()) {
                // The bucket is loaded while the following requests are parsed.
                let hash = entries.hash(argv[index]);
                entries.prefetch_bucket(hash);
                hashes.push(hash);
                members.extend(member_index.map(|index| (hash, index)));
            }
        };
        let request = Request::new(&arguments[argv_start..], len, |call| {
            let CommandSpec { keys, member_index, resources, .. } = call.command;
            let is_worthwhile = if keys.is_empty() {
                resources.is_some()
            } else {
                is_large || member_index.is_some()
            };
            if is_worthwhile {
                prefetch_keys(call);
            }
        });
        // `arguments` may still be reallocated, so the caller sets `argv`.
        let Request { command, bytes, flags, .. } = request;
        requests.push(Request { argv: &[], command, bytes, flags });
        argument_counts.push(arguments.len() - argv_start);
        input = &input[bytes..];
    }
    cx.store.prefetch_entries(hashes, with_contents);
    if members.len() > 1 {
        cx.store.prefetch_members(members.iter().map(|&(key, index)| (key, arguments[index])));
    }
    stop_reason
}

/// Returns the number of requests that ran.
#[inline]
fn run_requests(cx: &mut Context, requests: &[Request]) -> usize {
    let mut run_count = 0;
    while run_count < requests.len() && !must_stop(cx) {
        let rest = &requests[run_count..];
        if cx.state.busy.is_some() {
            dispatch_while_busy(cx, rest[0]);
            run_count += 1;
        } else if cx.state.pause.is_some() && defer_if_paused(cx, &rest[0]) {
            break;
        } else {
            let throttled_at_bytes = match admit_request(cx, &rest[0]) {
                Admission::Immediate => None,
                Admission::Throttled { used_bytes } => Some(used_bytes),
                Admission::Deferred => {
                    cx.busy_us = TIME_SLICE_US;
                    break;
                }
            };
            run_count += run_next_transaction(cx, rest);
            if let Some(used_bytes) = throttled_at_bytes {
                charge_memory_growth(cx, used_bytes);
            }
        }
    }
    run_count
}

/// Runs the first request, or the whole transaction that it opens. Returns the number of requests
/// run.
#[inline(always)]
fn run_next_transaction(cx: &mut Context, requests: &[Request]) -> usize {
    if cx.state.pause.is_none()
        && let Some(consumed_count) = try_execute_in_place(cx, requests)
    {
        return consumed_count;
    }
    dispatch_request(cx, requests[0]);
    1
}

/// Returns whether the request was consumed.
#[cold]
fn run_inline(cx: &mut Context, arguments: &[Vec<u8>], line_bytes: usize) -> bool {
    let arguments: Vec<&[u8]> = arguments.iter().map(Vec::as_slice).collect();
    // Estimate the size of the equivalent multibulk request.
    let bytes = line_bytes + arguments.len() * 6;
    arguments.is_empty() || run_requests(cx, &[Request::new(&arguments, bytes, |_| {})]) == 1
}

#[inline]
fn must_stop(cx: &Context) -> bool {
    cx.session.is_halted() || cx.busy_us >= TIME_SLICE_US
}

/// Whether `CLIENT PAUSE` delays `request`. If so, records the client as paused.
#[cold]
fn defer_if_paused(cx: &mut Context, request: &Request) -> bool {
    let (Some(pause), Some(_)) = (cx.state.pause, request.as_call()) else { return false };
    let is_paused = pause.applies_to(request.get_effective_flags(cx.session));
    if is_paused {
        cx.state.paused_clients.insert(cx.session.id);
    }
    is_paused
}
