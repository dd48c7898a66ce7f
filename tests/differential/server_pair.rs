//! Two servers that receive the same requests and must return the same replies.

use std::fmt::{self, Display, Formatter};

use latchdb_testkit::{Client, Dataset, History, Request, Server, Value};

use crate::unspecified;

/// A request, and for a script the requests whose replies it returns.
pub struct Step {
    pub request: Request,
    pub calls: Vec<Request>,
}

impl From<Request> for Step {
    fn from(request: Request) -> Self {
        Self { request, calls: Vec::new() }
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.calls.is_empty() {
            return self.request.fmt(f);
        }
        f.write_str("a script of")?;
        self.calls.iter().try_for_each(|call| write!(f, " ({call})"))
    }
}

impl Step {
    pub fn line(line: &str) -> Self {
        Request::parse(line).into()
    }

    fn is_match(&self, actual: &Value, expected: &Value) -> bool {
        let parts = self.calls.iter().map(|call| Self::from(call.clone()));
        all_match(&parts.collect::<Vec<_>>(), actual, expected)
            || unspecified::replies_match(&self.request, actual.clone(), expected.clone())
    }
}

/// Whether both replies are arrays of matching replies to `steps`.
fn all_match(steps: &[Step], actual: &Value, expected: &Value) -> bool {
    let (Value::Array(actual), Value::Array(expected)) = (actual, expected) else { return false };
    [actual.len(), expected.len()] == [steps.len(); 2]
        && steps
            .iter()
            .zip(actual)
            .zip(expected)
            .all(|((step, actual), expected)| step.is_match(actual, expected))
}

/// A connection to each server: latchdb first, then Redis.
struct Connection {
    clients: [Client; 2],
    ids: [i64; 2],
    queue: Option<Vec<Step>>,
    /// A request that may have blocked, and whose reply is unread.
    pending: Option<Step>,
}

impl Connection {
    fn new(servers: &[Server; 2]) -> Self {
        let mut clients = servers.each_ref().map(Server::connect);
        let ids = clients.each_mut().map(|client| client.call("CLIENT ID").integer());
        Self { clients, ids, queue: None, pending: None }
    }

    fn send(&mut self, requests: &[Request]) {
        let bytes = Request::encode_pipeline(requests);
        self.clients.iter_mut().for_each(|client| client.send_raw(&bytes));
    }

    fn read(&mut self) -> [Value; 2] {
        self.clients.each_mut().map(Client::read)
    }
}

pub struct ServerPair {
    connections: Vec<Connection>,
    control: Connection,
    subscriber: Connection,
    history: History,
}

impl ServerPair {
    /// Flushes both servers and applies `settings` to them.
    pub fn new(
        servers: &[Server; 2],
        settings: &[(String, String)],
        connection_count: usize,
    ) -> Self {
        let mut control = Connection::new(servers);
        for client in &mut control.clients {
            client.call("CLIENT KILL TYPE NORMAL");
            client.assert_reply("FLUSHALL", "OK");
            client.assert_reply("CONFIG SET notify-keyspace-events EAn", "OK");
            for (name, value) in settings {
                client.assert_reply(&format!("CONFIG SET {name} {value}"), "OK");
            }
        }
        let mut subscriber = Connection::new(servers);
        subscriber.send(&[Request::parse("PSUBSCRIBE *")]);
        subscriber.read();
        let mut history = History::default();
        history.record(format!("{settings:?}"));
        let connections = (0..connection_count).map(|_| Connection::new(servers)).collect();
        Self { connections, control, subscriber, history }
    }

    pub fn is_queueing(&self, connection: usize) -> bool {
        self.connections[connection].queue.is_some()
    }

    /// Runs a pipeline.
    pub fn run(&mut self, connection: usize, steps: Vec<Step>) {
        self.unblock(connection);
        let requests: Vec<_> = steps.iter().map(|step| step.request.clone()).collect();
        self.connections[connection].send(&requests);
        for step in steps {
            self.compare_reply(connection, step);
        }
    }

    /// Sends a request that may block. Its reply is compared when the connection is next used.
    pub fn start_blocking(&mut self, connection: usize, step: Step) {
        self.unblock(connection);
        self.history.record(format!("{connection}> {} (may block)", step.request));
        // Both requests arrive in one read, so `PING` is answered only after the second has run.
        let pair = &mut self.connections[connection];
        pair.send(&[Request::parse("PING"), step.request.clone()]);
        pair.read();
        pair.pending = Some(step);
    }

    /// Runs an `SPOP`, and re-adds on each server the members that it removed.
    pub fn pop_and_restore(&mut self, connection: usize, request: Request) {
        self.unblock(connection);
        self.connections[connection].send(std::slice::from_ref(&request));
        let replies = self.compare_reply(connection, request.clone().into());
        for (client, reply) in self.connections[connection].clients.iter_mut().zip(replies) {
            let members = match reply {
                Value::Array(members) | Value::Set(members) if !members.is_empty() => members,
                member @ Value::Bulk(_) => vec![member],
                _ => continue,
            };
            let add = Request::parse("SADD").with(&request.argv[1]);
            let add = members.iter().map(Value::bytes).fold(add, Request::with);
            assert_eq!(client.call_args(&add.argv).integer(), members.len() as i64, "{add}");
        }
    }

    pub fn compare_events(&mut self) {
        self.subscriber.send(&[Request::parse("PING")]);
        let [actual, expected] = self.subscriber.clients.each_mut().map(|client| {
            let message = || match client.read().items() {
                [_, _, channel, key] => Some(format!("{} {key}", channel.text())),
                _ => None,
            };
            std::iter::from_fn(message).collect::<Vec<_>>()
        });
        let is_match = unspecified::events_match(actual.clone(), expected.clone());
        assert!(
            is_match,
            "the keyspace events differ\n  latchdb {actual:?}\n    Redis {expected:?}"
        );
    }

    pub fn compare_data(&mut self) {
        (0..self.connections.len()).for_each(|connection| self.unblock(connection));
        let [mut actual, expected] = self
            .control
            .clients
            .each_mut()
            .map(|client| Dataset::from_client(client).without_packed_order());
        unspecified::reconcile(&mut actual, &expected);
        actual.assert_same(&expected, "against Redis");
    }

    /// Unblocks a connection, unless it has been served, and compares the replies.
    fn unblock(&mut self, connection: usize) {
        let Some(step) = self.connections[connection].pending.take() else { return };
        for (client, id) in self.control.clients.iter_mut().zip(self.connections[connection].ids) {
            client.call(&format!("CLIENT UNBLOCK {id}"));
        }
        self.compare_reply(connection, step);
    }

    fn compare_reply(&mut self, connection: usize, step: Step) -> [Value; 2] {
        let pair = &mut self.connections[connection];
        let [actual, expected] = pair.read();
        let request = step.request.clone();
        let description = step.to_string();
        self.history.record(format!("{connection}> {description} = {:.100}", expected.to_string()));
        let queue = pair.queue.iter().flatten().filter(|_| request.argv[0] == b"EXEC");
        let queued: String = queue.map(|step| format!(" [{step}]")).collect();
        let mut is_match = step.is_match(&actual, &expected);
        match (&request.argv[0][..], &expected) {
            (b"MULTI", Value::Status(_)) => pair.queue = Some(Vec::new()),
            (b"EXEC" | b"DISCARD", _) => {
                is_match |=
                    pair.queue.take().is_some_and(|queue| all_match(&queue, &actual, &expected));
            }
            (_, Value::Status(text)) if text == "QUEUED" => {
                pair.queue.get_or_insert_default().push(step)
            }
            _ => {}
        }
        assert!(
            is_match,
            "the replies to {description}{queued} differ\n  latchdb {actual}\n    Redis {expected}"
        );
        [actual, expected]
    }
}
