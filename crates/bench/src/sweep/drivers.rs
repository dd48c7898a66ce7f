//! Workloads that the generator cannot produce: subscribers, client libraries and processes.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use latchdb_client::redis::aio::MultiplexedConnection;
use latchdb_client::{Client, Lock, redis};
use latchdb_resp::write_request;
use tokio::task::JoinSet;

use crate::error::{Error, Result};
use crate::generator::{Driver, Load, Sample};
use crate::latency::Latencies;
use crate::workloads::Product;

/// A running server and the load to apply to it.
pub struct Endpoint<'a> {
    pub product: Product,
    pub program: &'a Path,
    pub port: u16,
    pub load: Load,
}

pub type ConnectDriver = fn(Endpoint) -> Result<Box<dyn Driver>>;

/// Calls a closure repeatedly. The closure returns the number of units that it completed.
struct Repeat<F>(F);

impl<F: FnMut() -> Result<usize>> Driver for Repeat<F> {
    fn run_sample(&mut self, time: Duration) -> Result<Sample> {
        let (start, mut units) = (Instant::now(), 0);
        while units == 0 || start.elapsed() < time {
            units += (self.0)()? as u64;
        }
        Ok(Sample { units, elapsed: start.elapsed(), latencies: Latencies::default() })
    }
}

fn connect(port: u16) -> Result<TcpStream> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(Duration::from_secs(20)))?;
    Ok(stream)
}

fn encode_array(argv: &[&str]) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_request(&mut bytes, argv);
    bytes
}

fn read_expected(stream: &mut TcpStream, expected: &[u8], buffer: &mut Vec<u8>) -> Result<()> {
    buffer.resize(expected.len(), 0);
    stream.read_exact(buffer)?;
    if buffer != expected {
        return Err(Error::UnexpectedReply(format!("{:.300}", buffer.escape_ascii().to_string())));
    }
    Ok(())
}

pub fn reconnect(Endpoint { port, .. }: Endpoint) -> Result<Box<dyn Driver>> {
    let (ping, mut buffer) = (encode_array(&["PING"]), Vec::new());
    Ok(Box::new(Repeat(move || {
        let mut stream = connect(port)?;
        stream.write_all(&ping)?;
        read_expected(&mut stream, b"+PONG\r\n", &mut buffer).map(|()| 1)
    })))
}

/// One publisher sends `depth` messages at a time, and each of the load's connections reads them.
pub fn fan_out(
    endpoint: Endpoint,
    is_pattern: bool,
    message_bytes: usize,
) -> Result<Box<dyn Driver>> {
    let Load { connections, depth } = endpoint.load;
    let (payload, mut buffer) = ("m".repeat(message_bytes), Vec::new());
    // A unique channel, since the server may not have closed the previous row's subscribers yet.
    let channel = format!("news:{connections}:{depth}:{message_bytes}:{is_pattern}");
    let (command_name, name, message) = if is_pattern {
        let pattern = format!("{channel}*");
        ("psubscribe", pattern.clone(), encode_array(&["pmessage", &pattern, &channel, &payload]))
    } else {
        ("subscribe", channel.clone(), encode_array(&["message", &channel, &payload]))
    };
    let confirmation = [b"*3", &encode_array(&[command_name, &name])[2..], b":1\r\n"].concat();
    let subscribe = |_| {
        let mut stream = connect(endpoint.port)?;
        stream.write_all(&encode_array(&[command_name, &name]))?;
        read_expected(&mut stream, &confirmation, &mut buffer).map(|()| stream)
    };
    let mut subscribers = (0..connections).map(subscribe).collect::<Result<Vec<_>>>()?;
    let mut publisher = connect(endpoint.port)?;
    let requests = encode_array(&["PUBLISH", &channel, &payload]).repeat(depth);
    let (replies, messages) = (format!(":{connections}\r\n").repeat(depth), message.repeat(depth));
    Ok(Box::new(Repeat(move || {
        publisher.write_all(&requests)?;
        subscribers
            .iter_mut()
            .try_for_each(|subscriber| read_expected(subscriber, &messages, &mut buffer))?;
        read_expected(&mut publisher, replies.as_bytes(), &mut buffer).map(|()| depth)
    })))
}

/// The commands that acquire and release a lock on Redis or Valkey, as their manuals recommend.
fn build_lock_commands<'a>(product: Product, name: &'a str, owner: &'a str) -> [Vec<&'a str>; 2] {
    let release = match product {
        Product::Valkey => vec!["DELIFEQ", name, owner],
        _ => vec!["DELEX", name, "IFEQ", owner],
    };
    [vec!["SET", name, owner, "NX", "PX", "30000"], release]
}

#[derive(Clone)]
enum LockClient {
    Latchdb(Client),
    Baseline(Product, MultiplexedConnection),
}

impl LockClient {
    async fn lock_and_release(&mut self, name: &str) -> Result<()> {
        match self {
            Self::Latchdb(client) => client.lock(Lock::new(name)).await?.release().await?,
            Self::Baseline(product, connection) => {
                for argv in
                    build_lock_commands(*product, name, &format!("{:032x}", fastrand::u128(..)))
                {
                    let command = redis::cmd(argv[0]).arg(&argv[1..]).take();
                    if !command.query_async::<bool>(connection).await? {
                        return Err(Error::UnexpectedReply(format!(
                            "{} returned nil or 0",
                            argv[0]
                        )));
                    }
                }
            }
        }
        Ok(())
    }
}

/// One task per connection of the load. They share one client, and each locks a different name.
pub fn client_locks(Endpoint { product, port, load, .. }: Endpoint) -> Result<Box<dyn Driver>> {
    const ROUNDS: usize = 20;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let url = format!("redis://127.0.0.1:{port}");
    let lock_client = if product == Product::Latchdb {
        LockClient::Latchdb(runtime.block_on(Client::connect(url))?)
    } else {
        let client = redis::Client::open(url)?;
        LockClient::Baseline(product, runtime.block_on(client.get_multiplexed_async_connection())?)
    };
    Ok(Box::new(Repeat(move || {
        let task = |index| {
            let (mut lock_client, name) = (lock_client.clone(), format!("job:{index}"));
            async move {
                for _ in 0..ROUNDS {
                    lock_client.lock_and_release(&name).await?;
                }
                Ok(ROUNDS)
            }
        };
        let tasks = async { JoinSet::from_iter((0..load.connections).map(task)).join_all().await };
        runtime.block_on(tasks).into_iter().sum()
    })))
}

/// `latchdb lock run job -- true`. The baseline runs `true` between two `redis-cli` calls.
pub fn lock_run(Endpoint { product, program, port, .. }: Endpoint) -> Result<Box<dyn Driver>> {
    let command = |program: &Path, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.args(arguments).stdout(Stdio::null());
        command
    };
    let mut commands = if product == Product::Latchdb {
        let url = format!("redis://127.0.0.1:{port}");
        vec![command(program, &["lock", "run", "job", "--url", &url, "--", "true"])]
    } else {
        let (cli, port) = (program.with_file_name("redis-cli"), port.to_string());
        let [acquire, release] = build_lock_commands(product, "job", "owner")
            .map(|argv| command(&cli, &[&["-e", "-p", &port], &argv[..]].concat()));
        vec![acquire, command(Path::new("true"), &[]), release]
    };
    Ok(Box::new(Repeat(move || {
        for command in &mut commands {
            if !command.status()?.success() {
                return Err(Error::UnexpectedReply(format!("{command:?} failed")));
            }
        }
        Ok(1)
    })))
}
