//! The history of client operations, and its linearizability check.

use std::fmt::Write;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use porcupine_rs::{
    CheckResult, Model, Operation, check_operations_info_timeout, check_operations_timeout,
};

/// The check takes time proportional to an object's operations, and doubles with each operation
/// whose result is unknown. The clients move to a new object when either limit is reached.
const MAX_OPERATIONS: usize = 600;
const MAX_UNKNOWN_RESULTS: usize = 5;
const CHECK_TIMEOUT: Duration = Duration::from_secs(60);

/// Microseconds on the test's monotonic clock.
pub type Time = i64;
/// The end of an operation whose result is unknown: it may take effect at any later time.
pub const NEVER: Time = Time::MAX;

pub fn get_time() -> Time {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as Time
}

/// From sending a request to receiving its reply.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: Time,
    pub end: Time,
}

/// The operations on a sequence of independent objects, indexed from 0.
pub struct History<M: Model>(Mutex<Vec<Vec<Operation<M>>>>);

impl<M: Model> Default for History<M> {
    fn default() -> Self {
        Self(Mutex::new(vec![Vec::new()]))
    }
}

impl<M: Model> History<M> {
    /// The index of the object that clients currently use.
    pub fn current_object(&self) -> usize {
        self.0.lock().unwrap().len() - 1
    }

    pub fn record(&self, object: usize, span: Span, op: M::Op) {
        let mut objects = self.0.lock().unwrap();
        let is_current = object + 1 == objects.len();
        let operations = &mut objects[object];
        let (call_time, return_time) = (span.start, span.end);
        operations.push(Operation { client_id: None, call_time, return_time, op, metadata: None });
        let unknown_count =
            operations.iter().filter(|operation| operation.return_time == NEVER).count();
        if is_current
            && (operations.len() >= MAX_OPERATIONS || unknown_count >= MAX_UNKNOWN_RESULTS)
        {
            objects.push(Vec::new());
        }
    }

    pub fn operations(&self) -> Vec<Operation<M>> {
        self.0.lock().unwrap().concat()
    }

    /// The error lists the operations around the end of the longest partial linearization.
    pub fn check_linearizability(&self) -> Result<(), String> {
        for (object, operations) in self.0.lock().unwrap().iter().enumerate() {
            match check_operations_timeout(operations, CHECK_TIMEOUT) {
                CheckResult::Ok => {}
                CheckResult::Unknown => {
                    return Err(format!(
                        "checking object {object} timed out after {CHECK_TIMEOUT:?}"
                    ));
                }
                CheckResult::Illegal => {
                    return Err(format!(
                        "object {object} is not linearizable:{}",
                        format_violation(operations)
                    ));
                }
            }
        }
        Ok(())
    }
}

fn format_violation<M: Model>(operations: &[Operation<M>]) -> String {
    const CONTEXT_OPERATIONS: usize = 25;
    let (_, info) = check_operations_info_timeout(operations, CHECK_TIMEOUT);
    let linearized_count = info.partial_linearizations[0].iter().map(Vec::len).max().unwrap_or(0);
    let mut operations = operations.to_vec();
    operations.sort_by_key(|operation| operation.return_time);
    let mut text = String::new();
    for (index, Operation { call_time, return_time, op, .. }) in operations.iter().enumerate() {
        if index.abs_diff(linearized_count) < CONTEXT_OPERATIONS || *return_time == NEVER {
            let end = if *return_time == NEVER { String::new() } else { return_time.to_string() };
            _ = write!(text, "\n  {call_time}..{end} {op:?}");
        }
    }
    text
}
