//! Random requests, derived from the command table so that new commands are covered automatically.

mod values;

use fastrand::Rng;
use latchdb_engine::command::usage::{self, SyntaxNode};
use latchdb_engine::command::{
    self, BULK_WRITE, CommandGroup, CommandSpec, DENYOOM, READONLY, WRITE,
};
use latchdb_settings::Settings;

use crate::{Request, Value};
use values::{Placeholder, Values};
pub use values::{is_pooled_key, pooled_keys};

/// Runs the commands in `ARGV`, each preceded by its argument count, and returns their replies.
const RUNNER_SCRIPT: &str = "local replies, at = {}, 1 while at <= #ARGV do \
    local last = at + ARGV[at] replies[#replies + 1] = redis.call(unpack(ARGV, at + 1, last)) \
    at = last + 1 end return replies";

/// Whether a command reads or writes data, as opposed to administering the server.
pub fn is_data_command(command: &CommandSpec) -> bool {
    command.has_flag(READONLY)
        || is_write(command)
        || matches!(&*command.name, "select" | "tx.exec")
}

pub fn is_write(command: &CommandSpec) -> bool {
    command.has_flag(WRITE | BULK_WRITE)
}

/// Looks up the command that a request names.
pub fn find_command_spec(request: &Request) -> Option<&'static CommandSpec> {
    command::lookup_command(&request.argv.iter().take(2).map(Vec::as_slice).collect::<Vec<_>>())
}

/// Generates requests over a few keys of each type. Most are valid; one in eight is mutated.
pub struct Generator {
    pub rng: Rng,
    commands: Vec<&'static CommandSpec>,
    /// The family that most requests come from, so that its keys reach complex states.
    focus: CommandGroup,
    values: Values,
}

impl Generator {
    pub fn new(seed: u64, is_selected: impl Fn(&CommandSpec) -> bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let commands: Vec<_> = command::all_commands()
            .filter(|command| command.subcommands.is_empty() && is_selected(command))
            .collect();
        let focus = rng.choice(&commands).expect("some command is selected").group;
        Self { values: Values::new(rng.fork()), rng, commands, focus }
    }

    pub fn set_focus(&mut self, group: CommandGroup) {
        self.focus = group;
    }

    pub fn one_in(&mut self, denominator: u32) -> bool {
        self.rng.u32(..denominator) == 0
    }

    /// Generates name-value pairs. Half of the time, the limits of packed encodings are low.
    pub fn generate_settings(&mut self) -> Vec<(String, String)> {
        // Stops a random offset from allocating a 512 MB string.
        let mut settings = vec![("proto-max-bulk-len".to_owned(), "1mb".to_owned())];
        let has_low_limits = self.rng.bool();
        for setting in Settings::ALL {
            let name = setting.name();
            if name.contains("-max-")
                && (name.ends_with("-entries") || name.ends_with("listpack-size"))
            {
                let low_limit = has_low_limits.then(|| self.rng.u8(2..6).to_string());
                settings.push((name, low_limit.unwrap_or(setting.default.to_owned())));
            }
        }
        settings
    }

    /// Generates a request for any of the selected commands.
    pub fn generate_request(&mut self) -> Request {
        let command = self.choose_command(|_| true);
        self.generate_request_for(command)
    }

    /// Generates between 1 and `max_count` requests.
    pub fn generate_requests(&mut self, max_count: usize) -> Vec<Request> {
        (0..self.rng.usize(1..=max_count)).map(|_| self.generate_request()).collect()
    }

    pub fn generate_request_for(&mut self, command: &'static CommandSpec) -> Request {
        let mut request = match usage::parse_usage(command.argument_syntax())[..] {
            [
                SyntaxNode::Value("script" | "sha1" | "function"),
                SyntaxNode::Value("numkeys"),
                ..,
            ] => self.generate_invocation(command),
            [ref own_syntax @ .., SyntaxNode::Value("command"), _] => {
                let inner = self.choose_command(is_leaf_command);
                let inner = self.generate_request_for(inner);
                inner.argv.iter().fold(self.instantiate(command, own_syntax), Request::with)
            }
            [ref own_syntax @ .., SyntaxNode::Repeated(ref parts)]
                if parts.first() == Some(&SyntaxNode::Value("argc")) =>
            {
                let request = self.instantiate(command, own_syntax);
                append_counted(request, &self.generate_leaf_requests())
            }
            ref parts => self.instantiate(command, parts),
        };
        while self.one_in(8) {
            self.mutate(command, &mut request);
        }
        request
    }

    /// Generates an `EVAL` that runs `requests`, with `redis.call` or `redis.pcall` chosen at random.
    pub fn generate_script(&mut self, requests: &[Request]) -> Request {
        let body = if self.rng.bool() {
            RUNNER_SCRIPT.into()
        } else {
            RUNNER_SCRIPT.replace(".call", ".pcall")
        };
        append_calls(Request::parse("EVAL").with(body), requests)
    }

    /// Records the fencing tokens in `reply`, for use in later requests.
    pub fn record_reply(&mut self, reply: &Value) {
        const MIN_TOKEN: i64 = 1 << 48;
        let Value::Array(items) = reply else { return };
        match items[..] {
            [Value::Integer(token @ MIN_TOKEN..), Value::Integer(_)] => {
                self.values.tokens = [token, self.values.tokens[0]];
            }
            _ => items.iter().for_each(|item| self.record_reply(item)),
        }
    }

    /// Generates a key of any type.
    pub fn generate_key(&mut self) -> Vec<u8> {
        self.values.generate_key(CommandGroup::Generic)
    }

    fn choose_command(
        &mut self,
        is_selected: impl Fn(&CommandSpec) -> bool,
    ) -> &'static CommandSpec {
        let is_focused = !self.one_in(3);
        loop {
            let command = self.commands[self.rng.usize(..self.commands.len())];
            let one_in_n = match command {
                _ if is_focused && command.group != self.focus => 100,
                _ if command.group == CommandGroup::Lock || command.resources.is_some() => 3,
                // Frequent flushes and database switches would leave little data to operate on.
                _ if command.keys.is_empty() && !command.has_flag(READONLY) => 12,
                _ if command.has_flag(DENYOOM) => 1,
                _ => 3,
            };
            if is_selected(command) && self.one_in(one_in_n) {
                return command;
            }
        }
    }

    /// Generates a call of a script or function that runs generated commands.
    fn generate_invocation(&mut self, command: &CommandSpec) -> Request {
        let script = match command.argument_syntax().split(' ').next() {
            Some("script") => RUNNER_SCRIPT.to_owned(),
            Some("sha1") => sha1_smol::Sha1::from(RUNNER_SCRIPT).digest().to_string(),
            _ => self.values.generate_function_name(),
        };
        append_calls(start_request(command).with(script), &self.generate_leaf_requests())
    }

    fn generate_leaf_requests(&mut self) -> Vec<Request> {
        (0..self.rng.u8(1..4))
            .map(|_| {
                let command = self.choose_command(is_leaf_command);
                self.generate_request_for(command)
            })
            .collect()
    }

    fn instantiate(&mut self, command: &'static CommandSpec, syntax: &[SyntaxNode]) -> Request {
        // Counts such as `numkeys` must match their lists, so every list has the same length.
        let repeat_count =
            if self.one_in(12) { self.rng.usize(4..12) } else { self.rng.usize(1..=3) };
        let mut nodes = Vec::new();
        self.expand_syntax(syntax, repeat_count, &mut nodes);
        let mut request = start_request(command);
        for index in 0..nodes.len() {
            request.argv.push(match nodes[index] {
                SyntaxNode::Value(name) => self.values.generate_argument(
                    name,
                    &Placeholder { command, nodes: &nodes, index, repeat_count },
                ),
                SyntaxNode::Literal(text) => text.as_bytes().to_vec(),
                _ => unreachable!("expand_syntax yields only literals and values"),
            });
        }
        request
    }

    /// Resolves the options, choices and repetitions of `syntax` into literals and placeholders.
    fn expand_syntax<'a>(
        &mut self,
        syntax: &'a [SyntaxNode],
        repeat_count: usize,
        nodes: &mut Vec<&'a SyntaxNode>,
    ) {
        let options = syntax.iter().filter(|part| matches!(part, SyntaxNode::Optional(_))).count();
        for part in syntax {
            match part {
                SyntaxNode::Literal(_) | SyntaxNode::Value(_) => nodes.push(part),
                SyntaxNode::Optional(parts) if self.one_in(options.clamp(2, 4) as u32) => {
                    self.expand_syntax(parts, repeat_count, nodes);
                }
                SyntaxNode::Optional(_) => {}
                SyntaxNode::Choice(branches) => {
                    let branch = &branches[self.rng.usize(..branches.len())];
                    self.expand_syntax(branch, repeat_count, nodes);
                }
                SyntaxNode::Repeated(parts) => {
                    (0..repeat_count).for_each(|_| self.expand_syntax(parts, repeat_count, nodes))
                }
            }
        }
    }

    /// Applies one small random change after the command name.
    fn mutate(&mut self, command: &CommandSpec, request: &mut Request) {
        let argv = &mut request.argv;
        let index = self.rng.usize(command.name_argc..=argv.len());
        let other = self.rng.usize(command.name_argc..=argv.len());
        match self.rng.u8(..8) {
            _ if index == argv.len() => argv.push(self.values.generate_any()),
            0 => _ = argv.remove(index),
            1 => argv.insert(other, argv[index].clone()),
            2 if other < argv.len() => argv.swap(index, other),
            3 => argv.iter_mut().for_each(|argument| argument.make_ascii_lowercase()),
            4 => {
                let keywords: Vec<_> =
                    (command.argument_syntax().split(|c: char| !c.is_ascii_uppercase()))
                        .filter(|keyword| !keyword.is_empty())
                        .collect();
                argv.insert(other, self.rng.choice(keywords).unwrap_or_default().into());
            }
            _ => argv[index] = self.values.generate_any(),
        }
    }
}

/// Whether a command runs no other commands.
fn is_leaf_command(command: &CommandSpec) -> bool {
    !matches!(command.group, CommandGroup::Scripting | CommandGroup::Transactions)
}

fn start_request(command: &CommandSpec) -> Request {
    Request::parse(&command.name.to_uppercase().replace('|', " "))
}

/// Adds the arguments that make [`RUNNER_SCRIPT`] run `requests`.
fn append_calls(script: Request, requests: &[Request]) -> Request {
    append_counted(script.with("0"), requests)
}

/// Appends each of `requests`, preceded by its argument count.
fn append_counted(wrapper: Request, requests: &[Request]) -> Request {
    requests.iter().fold(wrapper, |wrapper, request| {
        request.argv.iter().fold(wrapper.with(request.argv.len().to_string()), Request::with)
    })
}
