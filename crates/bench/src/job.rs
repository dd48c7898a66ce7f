//! The commands of one unit of work, and their expected replies.

/// Commands that are pipelined together, and the expected reply to each.
#[derive(Clone, Default)]
pub struct Round {
    pub commands: Vec<String>,
    pub replies: Vec<String>,
    /// A reply to the last command that restarts the unit.
    pub retry_reply: Option<String>,
    /// Whether the next unit starts when this round is sent, rather than when it completes.
    pub overlaps_next_unit: bool,
}

#[derive(Clone)]
pub struct Job {
    /// The number of distinct values of `{id}`.
    pub ids: u32,
    /// Commands to run once, before anything else.
    pub setup: Vec<Vec<String>>,
    /// A job to run once for every id before timing.
    pub preload: Option<Box<Job>>,
    pub rounds: Vec<Round>,
}

impl Job {
    pub fn new() -> Self {
        Self::with_ids(1)
    }

    pub fn with_ids(ids: u32) -> Self {
        Self { ids, setup: Vec::new(), preload: None, rounds: vec![Round::default()] }
    }

    pub fn set_up(mut self, command: &[&str]) -> Self {
        self.setup.push(command.iter().map(|&argument| argument.to_owned()).collect());
        self
    }

    /// Preloads with the job itself, so that the keyspace size does not depend on the server's speed.
    pub fn with_self_preload(self) -> Self {
        self.clone().with_preload(self)
    }

    pub fn with_preload(self, preload: Job) -> Self {
        Self { preload: Some(Box::new(preload)), ..self }
    }

    pub fn send(mut self, command: &str, reply: &str) -> Self {
        self.last_round_mut().commands.push(command.to_owned());
        self.last_round_mut().replies.push(reply.to_owned());
        self
    }

    pub fn queue(self, command: &str) -> Self {
        self.send(command, "+QUEUED")
    }

    /// Loads `script` during setup, and calls it with `EVALSHA`.
    pub fn eval(self, script: &str, arguments: &str, reply: &str) -> Self {
        let digest = sha1_smol::Sha1::from(script).digest();
        self.set_up(&["SCRIPT", "LOAD", script])
            .send(&format!("EVALSHA {digest} {arguments}"), reply)
    }

    /// Wraps the round's commands in `MULTI` and `EXEC`.
    pub fn in_transaction(mut self) -> Self {
        let Round { commands, replies, .. } = std::mem::take(self.last_round_mut());
        let queued =
            commands.iter().fold(self.send("MULTI", "+OK"), |job, command| job.queue(command));
        queued.send("EXEC", &format_array(&replies))
    }

    /// Wraps the round's commands in a script. Each command's first argument must be its key.
    pub fn in_script(mut self) -> Self {
        let Round { commands, replies, .. } = std::mem::take(self.last_round_mut());
        let (mut keys, mut non_keys, mut calls) = (Vec::new(), Vec::new(), Vec::new());
        for command in &commands {
            let lua_arguments =
                command.split(' ').enumerate().map(|(index, argument)| match index {
                    0 => format!("'{argument}'"),
                    1 => {
                        keys.push(argument);
                        format!("KEYS[{}]", keys.len())
                    }
                    _ => {
                        non_keys.push(argument);
                        format!("ARGV[{}]", non_keys.len())
                    }
                });
            calls.push(format!("redis.call({})", lua_arguments.collect::<Vec<_>>().join(", ")));
        }
        let arguments = format!("{} {}", keys.len(), [&keys[..], &non_keys].concat().join(" "));
        self.eval(&format!("return {{{}}}", calls.join(", ")), &arguments, &format_array(&replies))
    }

    /// Restarts the unit if the round's last command receives `reply`.
    pub fn or_retry(mut self, reply: &str) -> Self {
        self.last_round_mut().retry_reply = Some(reply.to_owned());
        self
    }

    /// Starts a new round, which is sent after the previous round's replies arrive.
    pub fn then(mut self) -> Self {
        self.rounds.push(Round::default());
        self
    }

    /// Like [`Self::then`] for the last round, but the next unit starts when that round is sent.
    pub fn then_with_next_unit(mut self) -> Self {
        self.rounds.push(Round { overlaps_next_unit: true, ..Round::default() });
        self
    }

    fn last_round_mut(&mut self) -> &mut Round {
        self.rounds.last_mut().expect("a job starts with a round")
    }
}

fn format_array(replies: &[String]) -> String {
    format!("*{} {}", replies.len(), replies.join(" "))
}
